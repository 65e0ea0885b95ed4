"""Embedding tables, one file an engine."""
