# @package _global_
# AlgoPerf's Criteo1TB DLRM-small. Give all 24 days of raw logs: data=tsv data.train=FOLDER.
defaults:
  - override /model: dlrm

data:
  eval_fraction: 0.04076272206362918 # day 23: 178,274,637 of 4,373,472,329 rows
  test_from_eval: 0.5328856734679539 # its first 95,000,000
features:
  shared_table_rows: 4194304
  multi_hot_sizes: 1
model:
  embedding_dim: 128
  pooling: sum
  bottom_mlp: [512, 256]
  top_mlp: [1024, 1024, 512, 256]
  self_interaction: true
  embedding_init: positive
  embedding_init_scale: 0.00048828125 # 1 / 2,048
optimizer:
  embedding: &adamw # the settings with which the target was set
    name: adam
    learning_rate: 0.00333132
    beta1: 0.948
    beta2: 0.99879343
    epsilon: 1.0e-8
    weight_decay: 0.00357844
    schedule: {shape: cosine, warmup_steps: 159, decay_start: 159}
  dense: *adamw
trainer:
  global_batch_size: 262144
  max_steps: 10666
  eval_every: 500
  target_log_loss: 0.123735
cluster:
  max_replicated_rows: 4194304 # summing its gradient sends less than sharding it would
