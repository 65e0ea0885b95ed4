# @package _global_
defaults:
  - _base
  - override /model: deepfm

model: {dropout: 0.2}
optimizer: {embedding: {l2: 0.05}}
