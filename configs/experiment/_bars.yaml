# @package _global_
# How BARS trains every model. The presets under frappe_x1/ and criteo_x4/ build on it.
features:
  missing_as_unseen: true
model:
  embedding_init: normal
  embedding_init_scale: 1.0e-4
  dense_init: glorot_normal
optimizer:
  embedding: &adam {name: adam, learning_rate: 0.001, epsilon: 1.0e-8, schedule: {min_rate: 1.0e-6}}
  dense: *adam
  clip_norm: 10
trainer:
  epochs: 100
  evals_per_epoch: 1
  plateau_factor: 0.1
  patience: 2
  precision: fp32
