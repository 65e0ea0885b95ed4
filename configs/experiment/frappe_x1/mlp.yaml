# @package _global_
defaults:
  - frappe_x1/_base
  - override /model: mlp

model: {dropout: 0.2}
optimizer: {embedding: {l2: 0.05}}
