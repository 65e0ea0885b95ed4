defaults:
  - data: auto
  - hydra_settings
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

model_dir: null
checkpoint: auto
trust_code: true
input: null
output: null
framework: null
batch_size: 4096

# Of evaluate.
split: null
by: []
group: null
importance: false
# Of predict.
keep: []

# null leaves a key as the run has it.
data:
  max_rows: null
  encoded: null
  on_bad_rows: null
  label_column: null
  weight_column: null
  id_column: null
  dense_columns: null
  sparse_columns: null
  positive_label: null
  bag_separator: null
  delimiter: null
  header: null
  decimal_mark: null
  schema: null
  collate_fn: null
  cache_dir: null

cluster:
  num_workers: auto
  address: null
  use_gpu: false
  max_failures: 3
  wait_seconds: 600
  worker_memory_gib: auto

hydra:
  help:
    template: |
      Measures a trained run on labelled rows.

        ranking evaluate model_dir=RUN          on the run's own evaluation rows
          input=PATH                            on a file, folder, glob or list, in any format
          split=test                            on the run's own test rows
          by=[COLUMN,...]                       also for each value of each column
          group=COLUMN                          also the mean AUC within groups, such as users
          importance=true                       also the AUC lost when each feature is permuted
          output=F.json|F.html                  also write the metrics, or draw them
          checkpoint=last|best|STEP             not the one that metrics.json describes
          trust_code=false                      refuse a run that names code to import
          cluster.num_workers=N                 on N Ray workers; 0 is this process

      `--cfg job` prints every key with its value.
