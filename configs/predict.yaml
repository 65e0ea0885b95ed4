defaults:
  - evaluate
  - _self_

hydra:
  help:
    template: |
      Writes each row's click probability, in input order, beside the input's id column.

        ranking predict model_dir=RUN input=PATH output=F.csv|F.csv.gz|F.parquet
          keep=[COLUMN,...]                     pass these columns through too
          data.id_column=NAME                   the id column, if it is not called id
          data.on_bad_rows=skip                 leave bad rows out, instead of stopping
          checkpoint=last|best|STEP             not the one that metrics.json describes
          trust_code=false                      refuse a run that names code to import
          cluster.num_workers=N                 on N Ray workers; 0 is this process

      PATH is a file, folder, glob or list, in any format. `--cfg job` prints every key.
