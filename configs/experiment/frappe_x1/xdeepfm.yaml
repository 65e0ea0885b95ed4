# @package _global_
defaults:
  - frappe_x1/_base
  - override /model: xdeepfm

model: {cin_layers: 1, cin_width: 64, dropout: 0.2}
optimizer: {embedding: {l2: 0.1}}
