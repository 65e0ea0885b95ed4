# The keys that all formats and commands share.
data:
  train: null
  eval: null
  eval_fraction: 0.1
  eval_rows: null
  test: null
  test_fraction: 0.0
  max_rows: null
  max_eval_rows: null
  encoded: auto
  on_bad_rows: fail
  shuffle: true
  lanes: 64
  label_column: null
  weight_column: null
  id_column: null
  dense_columns: null
  sparse_columns: null
  schema: null
  class_weights: null
  negative_sample_rate: 1.0
  collate_fn: null
  cache_dir: null
