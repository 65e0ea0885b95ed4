name: fcn
exponential_layers: 2
linear_layers: 2
second_dropout: null # of the linear layers. null: as dropout
_declares_:
  types: {exponential_layers: Size, linear_layers: Size, second_dropout: Share | None}
  equal_widths: true
  even: [embedding_dim]
  ignores: [top_mlp, batch_norm]
  training_only: [second_dropout]
