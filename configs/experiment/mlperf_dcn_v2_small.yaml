# @package _global_
defaults:
  - mlperf_dcn_v2
  - _self_

data: {max_rows: 51200, max_eval_rows: 2048}
features: {vocab_sizes: 2000}
model: {embedding_dim: 8, bottom_mlp: [32], top_mlp: [64, 32], cross_rank: 16}
trainer: {global_batch_size: 256}
