# @package _global_
defaults:
  - garden_dlrm
  - garden/small@_global_
