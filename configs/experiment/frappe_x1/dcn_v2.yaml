# @package _global_
defaults:
  - frappe_x1/_base
  - override /model: dcn_v2

model: {cross_layers: 4, cross_rank: null, cross_init: glorot_normal, dropout: 0.4}
optimizer: {embedding: {l2: 0.05}}
