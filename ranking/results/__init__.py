"""What a run leaves to be looked at and compared."""
