# @package _global_
defaults:
  - frappe_x1/_base
  - override /model: finalnet

model: {top_mlp: [400, 400], second_mlp: [], field_gate: false, dropout: 0.2}
optimizer: {embedding: {l2: 0.1}}
