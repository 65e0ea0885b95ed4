# @package _global_
# MLPerf Training's DLRM-DCNv2. Give all 24 days: data=npy data.train=FOLDER.
defaults:
  - override /features: multi_hot
  - override /model: dcn_v2

data:
  eval_fraction: 0.04076272206362918 # day 23: 178,274,637 of 4,373,472,329 rows
  max_eval_rows: 89137319
  shuffle: false # the published files are shuffled, and the rules allow no more
features:
  count_transform: log_plus_3
  vocab_sizes: [40000000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 40000000, 3067956, 405282, 10,
    2209, 11938, 155, 4, 976, 14, 40000000, 40000000, 40000000, 590152, 12973, 108, 36]
  wrap_ids: true
  multi_hot_expansion: mlperf
model:
  embedding_dim: 128
  pooling: sum
  bottom_mlp: [512, 256]
  top_mlp: [1024, 1024, 512, 256]
  cross_layers: 3
  cross_rank: 512
  structure: stacked
  embedding_init: by_rows
  dense_init: fan_in_uniform
  cross_init: glorot_normal
optimizer:
  embedding: &adagrad {name: adagrad, learning_rate: 0.004, epsilon: 1.0e-8}
  dense: *adagrad
trainer:
  global_batch_size: 65536
  evals_per_epoch: 20
  target_auc: 0.80275
  mlperf_log: true
