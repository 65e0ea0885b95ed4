# @package _global_
# Frappe_x1 as BARS trains it. As data.train, give the folder or zip of its three CSV files.
defaults:
  - /experiment/_bars
  - override /data: auto

seed: 2021
data: {sparse_columns: rest}
features: {min_count: 1}
model: {embedding_dim: 10, top_mlp: [400, 400, 400], batch_norm: true}
trainer: {global_batch_size: 4096}
