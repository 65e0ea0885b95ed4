# @package _global_
# The sizes of its authors' code, which uses a random split of its own. BARS has no such run.
defaults:
  - criteo_x4/_base
  - override /model: gdcn

model: {cross_layers: 3, cross_init: glorot_normal, top_mlp: [400, 400, 400], dropout: 0.5}
optimizer: {embedding: {l2: 1.0e-6}, dense: {l2: 1.0e-6}} # Adam's own weight decay
trainer: {global_batch_size: 4096}
