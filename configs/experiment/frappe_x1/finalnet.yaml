# @package _global_
defaults:
  - frappe_x1/_base
  - override /model: finalnet

model: {top_mlp: [400, 400], second_mlp: [400], dropout: 0.1}
optimizer: {embedding: {l2: 0.1}}
