# @package _global_
defaults:
  - criteo_x4/_base
  - override /model: finalmlp

model:
  second_mlp: [500]
  gates: false
  fusion_heads: 50
  fusion_init_scale: 0.0141 # Glorot's for one vector of 50 × 20 × 10 values
  dropout: 0.2
  second_dropout: 0.1
