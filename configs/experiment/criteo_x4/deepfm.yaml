# @package _global_
defaults:
  - criteo_x4/_base
  - override /model: deepfm

model: {dropout: 0.2}
