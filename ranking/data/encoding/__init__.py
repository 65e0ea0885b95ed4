"""From decoded rows to model input."""
