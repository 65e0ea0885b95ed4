# @package _global_
# TF Model Garden's dlrm_criteo. Give data.train and data.eval.
defaults:
  - garden/shared@_global_
  - override /model: dlrm
