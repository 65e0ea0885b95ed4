# @package _global_
# Criteo_x4_001 as BARS trains it. As data.train, give the folder of BARS's three CSV files, or
# Kaggle's train.txt with data.split=bars.
defaults:
  - /experiment/_bars
  - override /data: auto

seed: 2019
features: {dense_as: tokens, min_count: 10}
model: {embedding_dim: 16, top_mlp: [1000, 1000, 1000, 1000, 1000]}
optimizer: {embedding: {l2: 1.0e-5}}
trainer: {global_batch_size: 10000}
