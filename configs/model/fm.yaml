name: fm
_declares_:
  first_order: true
  ignores: [top_mlp, batch_norm, dropout]
