# @package _global_
defaults:
  - criteo_x4/_base
  - override /model: dcn_v2

model:
  cross_layers: 3
  cross_rank: null
  cross_init: glorot_normal
  batch_norm: true
  dropout: 0.1
