name: gdcn
cross_layers: 2
structure: parallel
cross_init: glorot_uniform
