# @package _global_
defaults:
  - criteo_x4/_base
  - override /model: finalnet

model:
  top_mlp: [1000, 1000, 1000]
  second_mlp: [512]
  distill: false # the release of FuxiCTR that BARS ran never called that loss
  batch_norm: true
  dropout: 0.4
trainer: {global_batch_size: 8192}
