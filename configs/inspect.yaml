defaults:
  - data_keys
  - _self_
  - data: auto
  - features: criteo
  - hydra_settings
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

input: null
output: null
schema_output: null

hydra:
  help:
    template: |
      Says what a data set is, whether it is sound, and which overrides would train on it.

        ranking inspect input=PATH              a file, folder, glob or list, in any format
          output=F.json                         also write the findings
          schema_output=schema.pbtxt            write a tensorflow-metadata schema
          data.on_bad_rows=skip                 list bad rows, instead of stopping at the first
          data.max_rows=N                       look at the first rows only

      Columns are named as for train. `--cfg job` prints every key with its value.
