# @package _global_
defaults:
  - frappe_x1/_base
  - override /model: fm

optimizer: {embedding: {l2: 5.0e-6}}
