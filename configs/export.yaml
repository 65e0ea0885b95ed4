defaults:
  - hydra_settings
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

model_dir: null
checkpoint: auto
trust_code: true
format: null
output: null
precision: fp32

hydra:
  help:
    template: |
      Writes a model that runs without this package, with its encoding beside it.

        ranking export model_dir=RUN format=savedmodel|onnx|torch output=DIR
          checkpoint=last|best|STEP             not the one that metrics.json describes
          trust_code=false                      refuse a run that names code to import

      Each format can be made from a run of either framework.
