# @package _global_
defaults:
  - frappe_x1/_base
  - override /model: lr

optimizer: {embedding: {l2: 1.0e-5}}
