# @package _global_
# As its authors report it. BARS has no such run.
defaults:
  - criteo_x4/_base
  - override /model: fcn

model: {exponential_layers: 3, linear_layers: 4, dropout: 0.1, second_dropout: 0.2}
seed: 2024
trainer: {global_batch_size: 4096}
