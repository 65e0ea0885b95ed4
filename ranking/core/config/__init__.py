"""The settings of every command, as frozen dataclasses that are checked once."""
