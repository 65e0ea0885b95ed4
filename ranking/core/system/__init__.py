"""Files, locks and the machine."""
