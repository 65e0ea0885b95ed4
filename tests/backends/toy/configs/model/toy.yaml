name: toy
mixers: 2
mix_dropout: 0.0
output: relu
_declares_:
  types:
    mixers: Size
    mix_dropout: Share
    output: {one_of: [relu, linear]}
  first_order: true
  ignores: [top_mlp, batch_norm, dropout]
  training_only: [mix_dropout]
