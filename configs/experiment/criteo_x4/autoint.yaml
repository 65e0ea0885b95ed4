# @package _global_
defaults:
  - criteo_x4/_base
  - override /model: autoint

model:
  attention_layers: 5
  attention_width: 64
  attention_heads: 1
  scale_attention: false
  first_order: true
