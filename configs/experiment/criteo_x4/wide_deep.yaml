# @package _global_
defaults:
  - _base
  - override /model: wide_deep

model: {dropout: 0.2}
