# Every key is described in docs/configuration.md.
defaults:
  - data_keys
  - _self_
  - data: synthetic
  - features: criteo
  - model: dcn_v2
  - cluster: local
  - experiment: null
  - hydra_settings
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

framework: torch
seed: 0
run_dir: null
resume: false
init_from: null
continue_from: null
trackers: []

model:
  embedding_dim: 16
  pooling: mean
  embedding_init_scale: 0.02
  bottom_mlp: [64]
  top_mlp: [128, 64]
  batch_norm: false
  dropout: 0.0
  embedding_init: uniform
  dense_init: glorot_uniform
  _target_: null
  arguments: null

optimizer:
  embedding:
    name: adagrad
    learning_rate: auto
    epsilon: 1.0e-5
    initial_accumulator: 0.0
    beta1: 0.9
    beta2: 0.999
    l2: 0.0
    weight_decay: 0.0
    schedule: &constant
      shape: polynomial
      warmup_steps: 0
      decay_start: 0
      decay_steps: 0
      decay_power: 2.0
      final_factor: 0.0
      base_batch_size: null
      min_rate: 0.0
  dense:
    name: adagrad
    learning_rate: auto
    epsilon: auto
    initial_accumulator: 0.0
    beta1: 0.9
    beta2: 0.999
    l2: 0.0
    weight_decay: 0.0
    schedule: *constant
  clip_norm: null

trainer:
  global_batch_size: auto
  epochs: null
  max_steps: null
  label_smoothing: 0.0
  ema_decay: null
  precision: auto
  embedding_kernels: fused
  log_every: 10
  eval_every: auto
  evals_per_epoch: null
  target_auc: null
  target_log_loss: null
  patience: null
  plateau_factor: 1.0
  checkpoint_every: auto
  keep_checkpoints: 2
  cuda_graph: true
  cached_batch: false
  profile_steps: 0
  mlperf_log: false

hydra:
  help:
    template: |
      Trains a click model, evaluates it, and leaves a run folder.

        python train.py                                     a short run on synthetic rows
        python train.py data=tsv data.train=train.txt       raw Criteo logs, plain or gzip
        python train.py framework=keras model=dlrm
        python train.py experiment=sample data=tsv data.train=small.txt
        python train.py --multirun model=dcn_v2,dlrm seed=0,1
        python train.py --config-dir presets experiment=mine
        python train.py run_dir=runs/first resume=true      after the same overrides as before
        python train.py --from runs/first seed=1            that run's settings, in a new folder

      Groups:
      $APP_CONFIG_GROUPS
      Common keys: data.eval, data.max_rows, trainer.epochs, trainer.global_batch_size,
      model.embedding_dim, cluster.num_workers, cluster.use_gpu, seed.
      `--cfg job` prints every key with its value.
