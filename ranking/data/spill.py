"""A table on disk, sorted into partitions, as one round of tasks passes it to the next."""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from ranking.core.features import offsets_of
from ranking.core.system.storage import Location


def write_spill(
    file: Location, table: pa.Table, partition_of_row: np.ndarray, partitions: int
) -> None:
    """One file from which each partition's rows can be read alone: their offsets, then the rows."""
    order = np.argsort(partition_of_row, kind="stable")
    firsts = offsets_of(np.bincount(partition_of_row, minlength=partitions))
    segments = []
    for start, stop in pairwise(firsts):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table.take(order[start:stop]))
        segments.append(sink.getvalue())
    offsets = 8 * (partitions + 1) + offsets_of(tuple(map(len, segments)))
    file.write_bytes(b"".join([offsets.tobytes(), *segments]))


def read_spill(file: Location, partition: int) -> pa.Table:
    with file.open() as stream:
        start, stop = np.frombuffer(stream.read_at(16, 8 * partition), np.int64).tolist()
        stream.seek(start)
        return pa.ipc.open_stream(stream.read_buffer(stop - start)).read_all()
