name: finalmlp
second_mlp: [64]
gate_mlp: [64]
fusion_heads: 4
_declares_:
  divides: {fusion_heads: [top_mlp, second_mlp]}
