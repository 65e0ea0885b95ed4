name: xdeepfm
cin_layers: 2
cin_width: 16
_declares_:
  types: {cin_layers: Size, cin_width: Width}
  first_order: true
