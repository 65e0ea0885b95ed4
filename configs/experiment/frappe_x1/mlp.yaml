# @package _global_
defaults:
  - _base
  - override /model: mlp

model: {dropout: 0.2}
optimizer: {embedding: {l2: 0.05}}
