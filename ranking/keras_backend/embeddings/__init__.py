"""Embedding tables: one file an engine, behind `engine.Engine`."""
