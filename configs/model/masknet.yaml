name: masknet
mask_blocks: 2
block_width: 64
mask_ratio: 1.0
layer_norm: true
_declares_:
  types: {mask_blocks: Size, block_width: Width, mask_ratio: Positive, layer_norm: bool}
