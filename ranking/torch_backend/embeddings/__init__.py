"""Embedding tables: their engines, and their sharding."""
