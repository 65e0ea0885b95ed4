name: lr
_declares_:
  first_order: true
  ignores: [embedding_dim, bottom_mlp, top_mlp, batch_norm, dropout, dense_init]
