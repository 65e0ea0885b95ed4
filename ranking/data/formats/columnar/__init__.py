"""Parquet and NumPy files."""
