name: finalmlp
second_mlp: [64]
gate_mlp: [64]
fusion_heads: 4
