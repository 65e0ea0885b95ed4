# @package _global_
defaults:
  - garden_dcn
  - garden/small@_global_
