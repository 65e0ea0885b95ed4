"""A table in fewer bits."""

from dataclasses import dataclass

import numpy as np

from ranking.core.errors import ConfigError

_VALUES_A_SCALE = 16  # or more, so that int8 takes at most 5/16 of the bytes at any width
_BLOCKS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class StoredTable:
    """Row r is `values[r]`, times `scales[r // block_rows]` if there are any."""

    values: np.ndarray  # [rows, width]
    scales: np.ndarray | None = None  # float32 [blocks, 1]
    block_rows: int = 1


def stored_as(table: np.ndarray, precision: str) -> StoredTable:
    if precision == "int8":
        return _in_int8(table)
    if precision == "fp32":
        return StoredTable(table)
    if (largest := max(table.max(), -table.min())) > np.finfo(np.float16).max:
        raise ConfigError(f"precision=fp16 cannot hold a table's {largest:g}. Use fp32 or int8.")
    return StoredTable(table.astype(np.float16))


def _in_int8(table: np.ndarray) -> StoredTable:
    """Each block's largest value becomes 127, so an error is at most 1/254 of that."""
    block_rows = -(-_VALUES_A_SCALE // table.shape[1])
    values, scales, step = np.empty(table.shape, np.int8), [], block_rows * _BLOCKS_AT_ONCE
    for first in range(0, len(table), step):
        rows = table[first : first + step]
        largest = np.maximum.reduceat(np.abs(rows).max(axis=1), np.arange(0, len(rows), block_rows))
        scales.append(np.maximum(largest / 127, np.finfo(np.float32).tiny)[:, None])
        values[first : first + step] = np.rint(rows / scales[-1].repeat(block_rows, 0)[: len(rows)])
    return StoredTable(values, np.concatenate(scales), block_rows)
