# @package _global_
defaults:
  - _base
  - override /model: lr

optimizer: {embedding: {l2: 1.0e-5}}
