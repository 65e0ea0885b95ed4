# @package _global_
defaults:
  - garden_dlrm
  - _self_

data: {max_rows: 51200}
features: {vocab_sizes: 2000}
model: {embedding_dim: 8, bottom_mlp: [32], top_mlp: [64, 32]}
optimizer:
  embedding:
    schedule: {warmup_steps: 16, decay_start: 140, decay_steps: 60, base_batch_size: 32}
trainer: {global_batch_size: 256}
