# @package _global_
defaults:
  - frappe_x1/_base
  - override /model: autoint

model:
  attention_layers: 5
  attention_width: 128
  attention_heads: 4
  layer_norm: true
  dropout: 0.1
optimizer: {embedding: {l2: 0.1}}
