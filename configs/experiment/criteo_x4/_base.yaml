# @package _global_
# Criteo_x4_001 as BARS trains it. Give data.train, data.eval and data.test: BARS's three CSV files.
# Or give Kaggle's train.txt as data.train, with data.split=bars.
defaults:
  - /experiment/_bars
  - override /data: auto

seed: 2019
data: {eval_fraction: 0.1, test_fraction: 0.1}
features: {dense_as: tokens, min_count: 10}
model: {embedding_dim: 16, top_mlp: [1000, 1000, 1000, 1000, 1000]}
optimizer: {embedding: {l2: 1.0e-5}}
trainer: {global_batch_size: 10000}
