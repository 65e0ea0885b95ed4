"""Notes and small arrays as few bytes, which are quick to read back."""

import json
import math
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

Arrays = dict[str, np.ndarray]

_LEVEL = 6


def pack(notes: Any, records: list[Arrays], rising: Collection[str]) -> Arrays:
    """Of the integer arrays that are named in `rising`, each row is near the one before."""
    layout, parts = [], []
    for record in records:
        layout.append([(name, a.dtype.str, a.shape, name in rising) for name, a in record.items()])
        for name, array in record.items():
            if name in rising:
                array = np.concatenate([array[:1], np.diff(array, axis=0)])
            # By column and then by byte, so that the high bytes make runs.
            columns = np.ascontiguousarray(array.T).reshape(-1, 1)
            parts.append(columns.view(np.uint8).T.tobytes())
    text, numbers = json.dumps([notes, layout]).encode(), b"".join(parts)
    return {"text": _compressed(text), "numbers": _compressed(numbers)}


def unpack(packed: Arrays) -> tuple[Any, list[Arrays]]:
    notes, layout = json.loads(_decompressed(packed["text"]))
    numbers, start = np.frombuffer(_decompressed(packed["numbers"]), np.uint8), 0
    records = []
    for fields in layout:
        record = {}
        for name, kind, shape, is_rising in fields:
            dtype = np.dtype(kind)
            stop = start + dtype.itemsize * math.prod(shape)
            planes, start = numbers[start:stop].reshape(dtype.itemsize, -1), stop
            array = planes.T.copy().reshape(-1).view(dtype).reshape(shape[::-1]).T
            record[name] = np.ascontiguousarray(array.cumsum(axis=0) if is_rising else array)
        records.append(record)
    return notes, records


def _compressed(content: bytes) -> np.ndarray:
    packed = pa.Codec("zstd", _LEVEL).compress(content, asbytes=True)
    return np.frombuffer(len(content).to_bytes(8, "little") + packed, np.uint8)


def _decompressed(stored: np.ndarray) -> bytes:
    size = int.from_bytes(stored[:8].tobytes(), "little")
    return bytes(pa.decompress(stored[8:], size, "zstd", asbytes=True))
