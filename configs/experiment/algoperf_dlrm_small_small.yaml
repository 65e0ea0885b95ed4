# @package _global_
defaults:
  - algoperf_dlrm_small
  - _self_

data: {max_rows: 51200, eval_fraction: 0.08}
features: {shared_table_rows: 50000}
model: {embedding_dim: 8, bottom_mlp: [32], top_mlp: [64, 32]}
optimizer:
  embedding: &short {schedule: {warmup_steps: 10, decay_start: 10}}
  dense: *short
trainer: {global_batch_size: 256, max_steps: 200, eval_every: 50}
