"""One pass over a data set, and what it finds."""
