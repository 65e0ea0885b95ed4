"""Zip and tar archives as folders, whose members can be read by range."""
