name: deepfm
_declares_:
  first_order: true
