name: autoint
attention_layers: 2
attention_width: 16
attention_heads: 2
scale_attention: true
layer_norm: false
first_order: false
_declares_:
  types:
    attention_layers: Size
    attention_width: Width
    attention_heads: Size
    scale_attention: bool
    layer_norm: bool
    first_order: bool
  first_order: first_order
  equal_widths: true
  divides: {attention_heads: [attention_width]}
