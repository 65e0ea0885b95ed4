# @package _global_
defaults:
  - frappe_x1/_base
  - override /model: wide_deep

model: {dropout: 0.6}
optimizer: {embedding: {l2: 0.1}}
