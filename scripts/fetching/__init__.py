"""The parts of `scripts/fetch-criteo`."""
