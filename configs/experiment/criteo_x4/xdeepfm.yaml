# @package _global_
defaults:
  - criteo_x4/_base
  - override /model: xdeepfm

model: {cin_layers: 3, cin_width: 64, dropout: 0.2}
optimizer: {embedding: {l2: 1.0e-4}}
