"""Side-by-side measurements, which `scripts/benchmark` runs."""
