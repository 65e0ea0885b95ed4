# @package _global_
defaults:
  - sample
  - _self_

data: {max_rows: 10240}
features: {multi_hot_sizes: 1}
trainer: {epochs: 8}
