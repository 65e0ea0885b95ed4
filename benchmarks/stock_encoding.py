"""Raw columns to our model's input, with NumPy and Arrow alone, for the peers."""

import binascii
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.logs import NUM_DENSE, NUM_SPARSE, TABLE_SIZES

DENSE = [f"I{number}" for number in range(1, NUM_DENSE + 1)]
SPARSE = [f"C{number}" for number in range(1, NUM_SPARSE + 1)]

_TOKEN_KEY, _GOLDEN = 0x746F6B656E, 0x9E3779B97F4A7C15


def csv_options(block_bytes: int) -> dict[str, Any]:
    """Types are given and quotes are off, so that Arrow infers and validates nothing."""
    types = dict.fromkeys(["label", *DENSE], pa.int32()) | dict.fromkeys(SPARSE, pa.binary())
    return {
        "read_options": pyarrow.csv.ReadOptions(
            column_names=list(types), use_threads=False, block_size=block_bytes
        ),
        "parse_options": pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
        "convert_options": pyarrow.csv.ConvertOptions(column_types=types, null_values=[""]),
    }


def hashed(tokens: np.ndarray, feature: int) -> np.ndarray:
    """The table rows of tokens that are not missing: SplitMix64, scaled to [1, table size)."""
    bits = tokens.astype(np.uint64)
    bits *= np.uint64(_GOLDEN)
    bits += np.uint64((_TOKEN_KEY + feature + _GOLDEN) % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    bits >>= np.uint64(32)
    bits *= np.uint64(TABLE_SIZES[feature] - 1)
    return bits.view(np.int32)[1::2] + 1


def encode_arrow(table: pa.Table | pa.RecordBatch) -> dict[str, np.ndarray]:
    """Arrow parses no bare hex, so each column's whole buffer goes through `unhexlify` at once."""
    dense = np.empty((NUM_DENSE, len(table)), np.float32)
    for feature, name in enumerate(DENSE):
        dense[feature] = table[name].fill_null(0).to_numpy()
    ids = np.zeros((NUM_SPARSE, len(table)), np.int32)
    for feature, name in enumerate(SPARSE):
        column = table[name]
        if isinstance(column, pa.ChunkedArray):
            column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        _, offsets, digits = column.buffers()
        bounds = np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset)
        tokens = np.frombuffer(binascii.unhexlify(digits[bounds[0] : bounds[-1]]), ">u4")
        present = slice(None) if len(tokens) == len(column) else bounds[1:] > bounds[:-1]
        ids[feature, present] = hashed(tokens, feature)
    return model_input(table["label"].to_numpy(), dense, ids)


def model_input(label: np.ndarray, counts: np.ndarray, ids: np.ndarray) -> dict[str, np.ndarray]:
    """From counts [13, N] and ids [26, N], to arrays of whole rows."""
    dense = np.log1p(np.maximum(counts, 0))
    return {"label": label.astype(np.float32), "dense": dense.T.copy(), "ids": ids.T.copy()}
