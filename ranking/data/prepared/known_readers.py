"""Keeps the readers of prepared shards in the cache, so that each shard is opened only once."""

from collections.abc import Sequence
from contextlib import suppress

from ranking.core.system.storage import Location
from ranking.data.formats.reader import Reader
from ranking.data.scan.file_index import indexes_to_bytes, read_indexes
from ranking.data.scan.stored_readers import code_version, reader_as_text, reader_from_text
from ranking.data.scan.visit import digest_of


class KnownReaders:
    """Prepared data needs no cache, so one that cannot be used is no error."""

    def __init__(self, cache: Location, identity: str) -> None:
        self._file = cache / f"shards-{digest_of(code_version() + identity)}.npz"

    def read(self, files: Sequence[Location], sidecars: Sequence[Location]) -> list[Reader]:
        """Nothing, unless they were written."""
        with suppress(OSError):
            if found := read_indexes(self._file):
                return list(map(reader_from_text, found[1], files, sidecars))
        return []

    def write(
        self, readers: Sequence[Reader], files: Sequence[Location], sidecars: Sequence[Location]
    ) -> None:
        texts = list(map(reader_as_text, readers, files, sidecars))
        with suppress(OSError):
            self._file.write_bytes(indexes_to_bytes([], texts))
