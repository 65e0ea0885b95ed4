# @package _global_
defaults:
  - bars_dcn_v2
  - _self_

data: {max_rows: 25600}
features: {multi_hot_sizes: 1}
model: {embedding_dim: 4, top_mlp: [64, 64]}
trainer: {global_batch_size: 256, epochs: 8}
