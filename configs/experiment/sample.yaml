# @package _global_
# For tens of thousands of rows, where most tokens are seen once or twice. Strong L2 keeps the many
# epochs from learning them by heart.
defaults:
  - override /model: wide_deep

features:
  min_count: 1
model:
  embedding_dim: 1
  embedding_init_scale: 0.0
  top_mlp: [64]
  dense_init: fan_in_uniform
optimizer:
  embedding:
    name: adam
    learning_rate: 0.03
    epsilon: 1.0e-8
    l2: 1.0e-3
    schedule: &linear {decay_steps: auto, decay_power: 1.0}
  dense: {name: adam, learning_rate: 0.015, l2: 5.0e-4, schedule: *linear}
trainer:
  global_batch_size: 512
  epochs: 32
  eval_every: 0
