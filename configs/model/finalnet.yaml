name: finalnet
second_mlp: [64] # []: one block
field_gate: true
distill: true
_declares_:
  types: {field_gate: bool, distill: bool}
  equal_widths: true
  even: [top_mlp, second_mlp]
  training_only: [distill]
