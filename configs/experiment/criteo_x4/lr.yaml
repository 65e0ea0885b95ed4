# @package _global_
defaults:
  - criteo_x4/_base
  - override /model: lr

optimizer: {embedding: {l2: 1.0e-7}}
