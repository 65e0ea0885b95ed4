name: dlrm
_declares_:
  equal_widths: true
