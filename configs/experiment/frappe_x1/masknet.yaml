# @package _global_
defaults:
  - frappe_x1/_base
  - override /model: masknet

model: {mask_blocks: 3, block_width: 50, mask_ratio: 2, batch_norm: false, dropout: 0.1}
optimizer: {embedding: {l2: 0.1}}
