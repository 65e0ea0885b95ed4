# @package _global_
# TF Model Garden's dlrm_criteo. Give data.train and data.eval.
defaults:
  - override /model: dlrm

features:
  vocab_sizes: [39884406, 39043, 17289, 7420, 20263, 3, 7120, 1543, 63, 38532951, 2953546, 403346, 10,
    2208, 11938, 155, 4, 976, 14, 39979771, 25641295, 39664984, 585935, 12972, 108, 36]
model:
  embedding_dim: 64
  pooling: mean
  embedding_init: by_width
  bottom_mlp: [512, 256]
  top_mlp: [1024, 1024, 512, 256]
optimizer:
  embedding:
    name: sgd
    learning_rate: 1.25
    schedule:
      warmup_steps: 8000
      decay_start: 70000
      decay_steps: 30000
      base_batch_size: 2048
      min_rate: 0.01
  dense: {name: adam, learning_rate: 0.001, epsilon: 1.0e-7}
trainer:
  global_batch_size: 16384
  evals_per_epoch: 2
