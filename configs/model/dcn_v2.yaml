name: dcn_v2
cross_layers: 2
cross_rank: 64 # null: full rank
structure: parallel
concat_dense: false
cross_init: glorot_uniform
