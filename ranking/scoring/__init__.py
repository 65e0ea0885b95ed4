"""Scoring raw rows with a trained run."""
