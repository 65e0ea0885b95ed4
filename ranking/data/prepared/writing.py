"""Writes one split's shards, as tasks that each leave a finished file or none."""

import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ranking.core.batch import Batch
from ranking.core.errors import DataError
from ranking.core.kernels.hashing import key_of, permuted
from ranking.core.system.storage import Location
from ranking.data.formats.detection import open_reader
from ranking.data.loading.arrow import to_arrays, to_table
from ranking.data.loading.split import Split
from ranking.data.prepared.manifest import Manifest
from ranking.data.prepared.shard_formats import write_shard
from ranking.data.scan.file_index import FileIndex, index_file
from ranking.data.scan.statistics import Statistics
from ranking.data.spill import read_spill, write_spill
from ranking.data.tasks import cut, done

_BATCH_ROWS = 16_384
_SPILL_ROWS = 1_000_000


@dataclass(frozen=True)
class SplitWriter:
    """With a `seed`, `spill` sorts each block of rows by shard, and `write` collects a shard's."""

    manifest: Manifest
    name: str
    split: Split
    seed: int | None

    @functools.cached_property
    def shards(self) -> list[range]:
        return cut(range(self.split.source.rows), self.manifest.shards[self.name][0])

    @property
    def blocks(self) -> list[range]:
        return [] if self.seed is None else cut(range(self.split.source.rows), _SPILL_ROWS)

    @property
    def spill_folder(self) -> Location:
        return self.manifest.root / "_shuffle"

    def unwritten(self) -> list[int]:
        return [number for number in range(len(self.shards)) if not self._is_written(number)]

    def unspilled(self) -> list[int]:
        return [n for n in range(len(self.blocks)) if not self._spill_file(n).exists()]

    def spill(self, number: int) -> pa.Table:
        shards, rows = self.shards, self.blocks[number]
        narrow = replace(self.split, encoding=self.split.encoding.unexpanded())
        table = pa.concat_tables(to_table(batch) for batch in _batches(narrow, rows))
        places = permuted(
            key_of(str(self.seed), "prepare"), narrow.source.rows, rows.start, rows.stop
        )
        table = table.drop_columns("row").append_column("row", pa.array(places)).combine_chunks()
        write_spill(self._spill_file(number), table, places // len(shards[0]), len(shards))
        return done()

    def write(self, number: int) -> pa.Table:
        manifest, file = self.manifest, self.manifest.shard(self.name, number)
        entry = manifest.scan_of(self.name, number)
        entry.delete()
        batches = (
            _batches(self.split, self.shards[number])
            if self.seed is None
            else self._shuffled(number)
        )
        write_shard(file, manifest, batches, self.split.encoding.features)
        index = self._read_back(number)
        if index.statistics.rows != len(self.shards[number]):
            raise DataError(f"{file} did not read back whole.\nCheck the disk, and run again.")
        entry.write_bytes(index.to_bytes())
        return done()

    def _read_back(self, number: int) -> FileIndex:
        file, settings = self.manifest.shard(self.name, number), self.manifest.read_settings()
        reader = open_reader(file, settings, self.manifest.scan_of(self.name, number))
        nothing = Statistics.of_nothing(settings.columns.num_dense, settings.columns.num_sparse)
        with ThreadPoolExecutor(1) as pool:
            return index_file(file, reader, nothing, False, None, pool, 1, checks_rows=True)

    def _shuffled(self, number: int) -> Iterator[Batch]:
        spills = map(self._spill_file, range(len(self.blocks)))
        table = pa.concat_tables(read_spill(file, number) for file in spills).combine_chunks()
        order = np.argsort(table["row"].to_numpy())
        for rows in cut(range(len(order)), _BATCH_ROWS):
            batch = to_arrays(table.take(order[rows.start : rows.stop]))
            yield batch | {"ids": self.split.encoding.expand(batch["ids"], batch["row"])}

    def _spill_file(self, number: int) -> Location:
        return self.spill_folder / str(number)

    def _is_written(self, number: int) -> bool:
        entry, sizes = self.manifest.scan_of(self.name, number), self.manifest.shard_bytes
        size = self.manifest.shard(self.name, number).info().size
        if size is None or (sizes and size != sizes[self.name][number]):
            return False
        index = FileIndex.read(entry) if entry.exists() else None
        if index is None or not sizes:
            return index is not None
        try:  # to prepare a finished folder again is to ask whether it is still sound
            found = self._read_back(number)
        except DataError:
            return False
        has_same_bytes = not len(index.checksums) or np.array_equal(
            index.checksums, found.checksums
        )
        return bool(has_same_bytes and found.statistics.digest == index.statistics.digest)


def _batches(split: Split, rows: range) -> Iterator[Batch]:
    return (split.take(np.arange(part.start, part.stop)) for part in cut(rows, _BATCH_ROWS))
