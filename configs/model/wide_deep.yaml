name: wide_deep
_declares_:
  first_order: true
  ignores: [bottom_mlp]
