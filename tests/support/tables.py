"""Generated click logs in the formats that store columns."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ranking.core.system.storage import Location
from ranking.data.formats.detection import open_reader
from ranking.data.scan.paths import find_files
from ranking.data.scan.scan import scan_files
from tests.support import logs


def table_of(rows, encoded=False, num_dense=13):
    """Rows of `logs.raw_rows` or `logs.encoded_rows`, with nulls for empty cells."""
    num_sparse = len(rows[0]) - 1 - num_dense
    kinds = [int, *[float if encoded else int] * num_dense, *[int if encoded else str] * num_sparse]
    columns = [
        [kind(cell) if cell else None for cell in cells]
        for kind, cells in zip(kinds, zip(*rows, strict=True), strict=True)
    ]
    return pa.table(columns, names=logs.header(num_dense, num_sparse))


def write_parquet(path, table, **options):
    pq.write_table(table, path, **options)
    return path


def reader_of(path, settings):
    return open_reader(Location.of(path), settings, Location.of(path.parent / ".sidecar"))


def bags_of(rows):
    """Decoded tokens as lists: [row][feature][position]."""
    tokens = iter(rows.tokens.tolist())
    return [[[next(tokens) for _ in range(size)] for size in sizes] for sizes in rows.lengths]


def assert_rows(decoded, rows, num_dense=13, encoded=False):
    """That one-hot rows were decoded as the reference parsers read their cells."""
    labels, dense, tokens = logs.parse_rows(rows, num_dense, encoded, marks_missing=False)
    np.testing.assert_array_equal(decoded.label, labels, strict=True)
    np.testing.assert_array_equal(decoded.dense, dense, strict=True)
    np.testing.assert_array_equal(decoded.tokens, tokens.ravel(), strict=True)
    np.testing.assert_array_equal(decoded.lengths, np.ones(tokens.shape, np.int32), strict=True)


def write_day(folder, day, labels, dense, sparse):
    """As MLPerf does. `sparse` is one matrix, or a list of them for multi-hot."""
    np.save(folder / f"day_{day}_labels.npy", labels)
    np.save(folder / f"day_{day}_dense.npy", dense)
    if isinstance(sparse, list):
        members = {str(feature): bags for feature, bags in enumerate(sparse)}
        np.savez(folder / f"day_{day}_sparse_multi_hot.npz", **members)
    else:
        np.save(folder / f"day_{day}_sparse.npy", sparse)


def day_arrays(rows, seed=0, bag_sizes=None):
    """Labels, dense features and ids below 100, for `write_day`."""
    random = np.random.default_rng(seed)
    labels = random.integers(0, 2, (rows, 1), np.int32)
    dense = random.random((rows, 13), np.float32)
    bags = [random.integers(0, 100, (rows, size), np.int32) for size in bag_sizes or [26]]
    return labels, dense, bags if bag_sizes else bags[0]


def scan_of(path, settings, cache, **options):
    return scan_files(find_files(path, "input"), settings, Location.of(cache), **options)
