# @package _global_
# As its authors report it. BARS has no such run.
defaults:
  - criteo_x4/_base
  - override /model: qnn

model: {quadratic_layers: 4, quadratic_terms: 5, dropout: 0.1}
seed: 2024
