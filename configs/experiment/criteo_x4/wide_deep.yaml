# @package _global_
defaults:
  - criteo_x4/_base
  - override /model: wide_deep

model: {dropout: 0.2}
