# @package _global_
defaults:
  - _base
  - override /model: fm
