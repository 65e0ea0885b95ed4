# @package _global_
defaults:
  - criteo_x4/_base
  - override /model: mlp

model: {dropout: 0.2}
