name: finalmlp
second_mlp: [64]
second_dropout: null # null: as dropout
gates: true
gate_mlp: [64]
gate_columns: [] # []: a learned vector
second_gate_columns: []
fusion_heads: 4
fusion_init_scale: null # null: as dense_init says
_declares_:
  types:
    second_dropout: Share | None
    gates: bool
    gate_columns: [Column]
    second_gate_columns: [Column]
    fusion_init_scale: Positive | None
  second_vectors: [gate_columns, second_gate_columns]
  divides: {fusion_heads: [top_mlp, second_mlp]}
  training_only: [second_dropout, fusion_init_scale]
