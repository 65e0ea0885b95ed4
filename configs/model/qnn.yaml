name: qnn
quadratic_layers: 2
quadratic_terms: 2
_declares_:
  types: {quadratic_layers: Size, quadratic_terms: Size}
  ignores: [top_mlp, batch_norm]
