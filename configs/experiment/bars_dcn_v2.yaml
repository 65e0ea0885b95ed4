# @package _global_
# BARS's DCN-v2 on Criteo_x4. Give data.train, data.eval and data.test, or one file to cut 8:1:1.
defaults:
  - override /model: dcn_v2

data:
  eval_fraction: 0.1
  test_fraction: 0.1
features:
  dense_as: tokens
  min_count: 10
model:
  embedding_dim: 16
  top_mlp: [1000, 1000, 1000, 1000, 1000]
  cross_layers: 3
  cross_rank: null
  structure: parallel
  batch_norm: true
  dropout: 0.1
  embedding_init: normal
  embedding_init_scale: 1.0e-4
  dense_init: glorot_normal
  cross_init: glorot_normal
optimizer:
  embedding: {name: adam, learning_rate: 0.001, epsilon: 1.0e-8, l2: 1.0e-5}
  dense: {name: adam, learning_rate: 0.001, epsilon: 1.0e-8}
trainer:
  global_batch_size: 10000
  epochs: 100
  evals_per_epoch: 1
  plateau_factor: 0.1
  patience: 2
