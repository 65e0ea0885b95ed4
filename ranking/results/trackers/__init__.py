"""Sends a run to MLflow and Weights & Biases, each from a process of its own."""
