"""Opens a Parquet file, and says what its footer states. Damage becomes a DataError."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ranking.core.errors import DataError
from ranking.core.features import offsets_of
from ranking.core.system.storage import Location
from ranking.data.formats.columns.roles import LayoutError

PIECE_ROWS = 8192
_SMALL_DICTIONARY_BYTES = 200_000
MAX_MEAN_LIST_VALUES = 2048  # in a row. A few kB can hold billions of equal values


@dataclass(frozen=True)
class Footer:
    file: Location
    metadata: pq.FileMetaData
    edges: np.ndarray  # the first row of each row group, and then the number of rows

    def list_chunks(self, names: Sequence[str]) -> list[list[pq.ColumnChunkMetaData]]:
        """For each row group, where it has the values of those of these columns that are lists."""
        prefixes = tuple(f"{name}." for name in names)
        leaves = [at for at, path in self._list_leaves.items() if path.startswith(prefixes)]
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups if leaves else 0))
        return [list(map(group.column, leaves)) for group in groups]

    def repetitive_texts(self, group: int) -> list[str]:
        """The columns whose few distinct values are quicker to parse than all their cells."""
        found, stored = [], self.metadata.row_group(group)
        for chunk in map(stored.column, range(stored.num_columns)):
            if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page:
                dictionary_bytes = chunk.data_page_offset - chunk.dictionary_page_offset
                is_all_indices = chunk.total_uncompressed_size <= 2.5 * chunk.num_values
                # A writer may fall back to these, of which Arrow cannot make a dictionary.
                has_deltas = any("DELTA" in encoding for encoding in chunk.encodings)
                if (
                    is_all_indices
                    and dictionary_bytes <= _SMALL_DICTIONARY_BYTES
                    and not has_deltas
                ):
                    found.append(chunk.path_in_schema)
        return found

    @functools.cached_property
    def _list_leaves(self) -> dict[int, str]:
        leaves = map(self.metadata.schema.column, range(self.metadata.num_columns))
        paths = {at: leaf.path for at, leaf in enumerate(leaves) if leaf.max_repetition_level}
        if paths:
            # A look at a damaged chunk's metadata aborts the process. Planning a read only raises.
            with opened(self, 0, self.edges[-1], pre_buffer=True) as parquet:
                next(parquet.iter_batches(1, columns=list(paths.values()), use_threads=False), None)
        return paths


def footer_of(file: Location) -> Footer:
    info = file.info()
    return _cached_footer(file, info.size, info.mtime_ns)


# Parsing a footer can cost more than the rows of one read. Each lane reads from one file.
@functools.lru_cache(maxsize=64)
def _cached_footer(file: Location, size: int, mtime_ns: int) -> Footer:
    with file.open() as stream, _blaming(file, f"the footer before byte {size}"):
        metadata = pq.read_metadata(stream)
        groups = tuple(metadata.row_group(at).num_rows for at in range(metadata.num_row_groups))
        check_rows(sum(map(abs, groups)), metadata.num_rows)
    return Footer(file, metadata, offsets_of(groups))


def has_nulls(footer: Footer, name: str) -> bool:
    """Of a list column; true unless the footer rules them out."""
    counts = [chunk.statistics for group in footer.list_chunks([name]) for chunk in group]
    return not counts or any(count is None or count.null_count != 0 for count in counts)


def check_list_values(footer: Footer, names: Sequence[str], rows_at_once: int) -> None:
    """That so many rows hold no more values than a piece of rows at the limit does."""
    if not (groups := footer.list_chunks(names)):
        return
    values = offsets_of(tuple(sum(chunk.num_values for chunk in group) for group in groups))
    starts = footer.edges[:-1]
    stops = np.minimum(starts + rows_at_once, footer.edges[-1])
    at_once = np.interp(stops, footer.edges, values) - values[:-1]
    if at_once[worst := at_once.argmax()] > MAX_MEAN_LIST_VALUES * PIECE_ROWS:
        mean = at_once[worst] / max(1, stops[worst] - starts[worst])
        raise LayoutError(
            f"from row {starts[worst] + 1}, its lists hold {mean:,.0f} values a row; the limit is "
            f"{MAX_MEAN_LIST_VALUES:,} on average. Cut the bags shorter, or name other columns"
        )


def check_rows(found: int, stated: int) -> None:
    if found != stated:
        raise pa.ArrowInvalid(f"{found} rows were decoded where the footer states {stated}")


@contextmanager
def opened(footer: Footer, start: int, stop: int, **options: Any) -> Iterator[pq.ParquetFile]:
    """For reading the rows `start` to `stop`."""
    options = {"pre_buffer": False, "page_checksum_verification": True, **options}
    with footer.file.open() as stream, _blaming(footer.file, f"rows {start + 1} to {stop}"):
        yield pq.ParquetFile(stream, metadata=footer.metadata, **options)


@contextmanager
def _blaming(file: Location, place: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        if file.listing and _has_changed(file):
            raise DataError(f"{file} has changed since it was scanned.\nRun again.") from None
        cause = " ".join(str(error).split()).rstrip(".")
        raise DataError(
            f"{file}, {place}: the Parquet data is cut short or damaged ({cause}).\n"
            "Copy or download the file again."
        ) from None


def _has_changed(listed: Location) -> bool:
    with suppress(OSError):
        then, now = listed.info(), listed.afresh().info()
        return bool((then.size, then.mtime_ns) != (now.size, now.mtime_ns))
    return False
