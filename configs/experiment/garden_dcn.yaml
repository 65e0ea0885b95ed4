# @package _global_
# TF Model Garden's dcn_criteo. Give data.train and data.eval.
defaults:
  - garden_dlrm
  - override /model: dcn_v2

model: {cross_layers: 1, cross_rank: null, structure: stacked, concat_dense: true, cross_init: truncated_normal}
