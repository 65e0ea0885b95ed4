"""Each `check` adds to a dict as it goes, so that an error keeps what was found before it."""
