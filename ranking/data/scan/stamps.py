"""The former name of `FileSnapshot`."""

from ranking.data.scan.snapshot import FileSnapshot

Stamps = FileSnapshot
