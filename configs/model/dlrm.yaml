name: dlrm
self_interaction: false
_declares_:
  types:
    self_interaction: bool
  equal_widths: true
