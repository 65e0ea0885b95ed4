defaults:
  - config
  - _self_

output: null

hydra:
  help:
    template: |
      Says what a run would hold and exchange: parameters, table placement, and each worker's memory.
      Also the cores, disk bandwidth and checkpoint time that would keep its GPUs busy.

        ranking plan OVERRIDES                  those of train
          output=F.json                         also write the figures
          cluster.worker_memory_gib=80          judge the fit for other machines than this
