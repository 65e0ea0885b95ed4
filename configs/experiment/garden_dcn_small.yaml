# @package _global_
defaults:
  - garden_dlrm_small
  - override /model: dcn_v2

model: {cross_layers: 1, cross_rank: null, structure: stacked, concat_dense: true, cross_init: truncated_normal}
