# @package _global_
defaults:
  - frappe_x1/_base
  - override /model: finalmlp

model:
  top_mlp: [400]
  second_mlp: [100]
  gate_mlp: [400]
  gate_columns: [user]
  second_gate_columns: [item]
  fusion_heads: 5
  fusion_init_scale: 0.0158 # Glorot's for one vector of 5 × 80 × 20 values
  dropout: 0.4
optimizer: {embedding: {l2: 0.05}}
