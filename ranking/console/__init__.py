"""All that writes to a terminal: progress, tables and messages."""
