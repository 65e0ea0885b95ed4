"""The same model, weights and batches in each implementation whose step is timed."""
