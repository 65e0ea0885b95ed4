"""The public functions of `ranking.data`."""
