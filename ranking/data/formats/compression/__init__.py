"""A file's bytes, unpacked and by range."""
