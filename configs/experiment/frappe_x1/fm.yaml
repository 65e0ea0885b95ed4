# @package _global_
defaults:
  - _base
  - override /model: fm

optimizer: {embedding: {l2: 5.0e-6}}
