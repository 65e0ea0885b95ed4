framework: torch
seed: 0
run_dir: /data/v6/run
resume: false
init_from: null
continue_from: null
data:
  format: tsv
  train: /data/v6/rows.tsv
  eval: null
  eval_fraction: 0.1
  eval_rows: 50
  test: null
  test_fraction: 0.0
  test_from_eval: 0.0
  split: tail
  split_seed: 2018
  max_rows: null
  max_eval_rows: null
  encoded: auto
  on_bad_rows: fail
  shuffle: true
  lanes: 64
  block_rows: auto
  label_column: null
  weight_column: null
  id_column: null
  dense_columns: null
  sparse_columns: null
  positive_label: null
  bag_separator: null
  delimiter: auto
  header: auto
  decimal_mark: auto
  schema: null
  class_weights: null
  negative_sample_rate: 1.0
  collate_fn: null
  cache_dir: null
  synthetic: {labels: hidden_model, click_rate: 0.25, missing_rate: 0.15, seed: 0}
features:
  num_dense: 2
  num_sparse: 3
  dense_transform: log1p
  count_transform: log1p
  dense_as: numbers
  vocab_sizes: [16, 18, 21]
  max_vocab_size: 1000000
  shared_table_rows: null
  min_count: 2
  missing_as_unseen: false
  wrap_ids: false
  multi_hot_sizes: [1, 3, 2]
  multi_hot_expansion: hash
model:
  name: dcn_v2
  embedding_dim: 2
  pooling: mean
  embedding_init_scale: 0.02
  bottom_mlp: [3]
  top_mlp: [4]
  cross_layers: 2
  cross_rank: 2
  structure: parallel
  concat_dense: false
  second_mlp: [64]
  gate_mlp: [64]
  fusion_heads: 4
  batch_norm: true
  dropout: 0.0
  embedding_init: uniform
  dense_init: glorot_uniform
  cross_init: glorot_uniform
  _target_: null
  arguments: null
optimizer:
  embedding:
    name: adagrad
    learning_rate: 0.03
    epsilon: 1.0e-05
    initial_accumulator: 0.0
    beta1: 0.9
    beta2: 0.999
    l2: 0.0
    weight_decay: 0.0
    schedule: {shape: polynomial, warmup_steps: 0, decay_start: 0, decay_steps: 0,
      decay_power: 2.0, final_factor: 0.0, base_batch_size: null, min_rate: 0.0}
  dense:
    name: adam
    learning_rate: 0.001
    epsilon: 1.0e-06
    initial_accumulator: 0.0
    beta1: 0.9
    beta2: 0.999
    l2: 0.0
    weight_decay: 0.0
    schedule: {shape: polynomial, warmup_steps: 0, decay_start: 0, decay_steps: 0,
      decay_power: 2.0, final_factor: 0.0, base_batch_size: null, min_rate: 0.0}
  clip_norm: null
trainer: {global_batch_size: 64, epochs: null, max_steps: null, label_smoothing: 0.0,
  ema_decay: null, precision: auto, embedding_kernels: fused, log_every: 10, eval_every: 10,
  evals_per_epoch: null, target_auc: null, target_log_loss: null, patience: null,
  plateau_factor: 1.0, checkpoint_every: auto, keep_checkpoints: 2, cuda_graph: true,
  cached_batch: false, profile_steps: 0, mlperf_log: false}
cluster: {num_workers: 0, address: null, use_gpu: false, max_failures: 3, wait_seconds: 600,
  worker_memory_gib: auto, max_replicated_rows: 10000}
trackers: []
