# @package _global_
defaults:
  - criteo_x4/_base
  - override /model: masknet

model: {mask_blocks: 2, block_width: 500, mask_ratio: 0.1, layer_norm: false, dropout: 0.3}
