"""Random click logs as Python values, and the many ways in which the same ones get stored."""

import csv
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import logs

POOLS = {
    "small": [*range(0, 40, 3), 17, 102],
    "signed": [-7, -2, 0, 5, 10**7, -(10**7)],
    "long": [2**62 + 1, 2**62 + 2, -(2**61), 10**15, 10**15 - 1, 3],
    "fraction": [0.1, 0.5, 17.5, -2.25, 1e-5, 3.0, 120.0],
    "flag": [True, False],
    "word": ["oslo", "São Paulo", 'say "hi"', "a,b", "1.2.3", "17", "E"],
    "hex": ["68fd1e64", "00123456", "80e26c9b", "0000beef", "fb936136"],
}
# What can hold each kind exactly.
TYPES = {
    "small": ["int", "float64", "float32", "text", "pointed", "decimal", "padded"],
    "signed": ["int", "float64", "float32", "text", "pointed", "decimal"],
    "long": ["int", "text", "decimal"],
    "fraction": ["float64", "float32", "text", "decimal"],
    "flag": ["bool", "int", "float64", "text", "lower"],
    "word": ["text", "padded"],
    "hex": ["text"],
    "dense": ["float64", "float32", "text"],
    "label": ["int", "float32", "bool", "text"],
}
_CONVERSIONS = {
    "int": (int, pa.int64()),
    "float64": (float, pa.float64()),
    "float32": (np.float32, pa.float32()),
    "bool": (bool, pa.bool_()),
    "decimal": (lambda value: Decimal(str(value)), pa.decimal128(30, 6)),
    "text": (str, pa.string()),
    "pointed": (lambda value: f"{value}.0", pa.string()),
    "padded": (lambda value: f" {value} ", pa.large_string()),
    "lower": (lambda value: str(value).lower(), pa.string()),
}


@dataclass
class Log:
    columns: dict  # name -> values, with None for a missing one
    kinds: dict
    dense: list
    sparse: list
    bags: list

    def stored(self, random):
        """Each column in some type that holds it, and in any order."""
        columns = {}
        for name in random.permutation(list(self.columns)).tolist():
            convert, kind = _CONVERSIONS[random.choice(TYPES[self.kinds[name]])]
            cells = [_converted(cell, convert) for cell in self.columns[name]]
            columns[name] = cells, pa.list_(kind) if name in self.bags else kind
        return columns


def random_log(random, rows, are_ids, has_bags):
    kinds = ["small", "flag", "small"] if are_ids else random.permutation(list(POOLS)).tolist()
    sparse, dense = [f"{kind}_{at}" for at, kind in enumerate(kinds)], ["age", "change"]
    pools = {"age": [-1, 0, 1, 7, 30, 2.5], "change": [-3, -1, 0, 2]}
    pools |= {name: POOLS[kind] for name, kind in zip(sparse, kinds, strict=True)}
    bags = sparse[:2] if has_bags else []

    def cell(name):
        def value():
            return (
                None if random.random() < 0.15 else pools[name][random.integers(len(pools[name]))]
            )

        if name not in bags:
            return value()
        return None if random.random() < 0.2 else [value() for _ in range(random.integers(4))]

    columns = {name: [cell(name) for _ in range(rows)] for name in pools}
    columns["label"] = random.integers(2, size=rows).tolist()
    kinds = dict(zip(sparse, kinds, strict=True)) | dict.fromkeys(dense, "dense")
    return Log(columns, kinds | {"label": "label"}, dense, sparse, bags)


def _converted(cell, convert):
    if isinstance(cell, list):
        return [_converted(item, convert) for item in cell]
    return None if cell is None else convert(cell)


def as_table(stored):
    return pa.table({name: pa.array(cells, kind) for name, (cells, kind) in stored.items()})


def as_frame(stored):
    return pd.DataFrame(
        {name: pd.Series(cells, dtype=object) for name, (cells, _) in stored.items()}
    )


def as_requests(stored):
    columns = (cells for cells, _ in stored.values())
    return [dict(zip(stored, row, strict=True)) for row in zip(*columns, strict=True)]


def write_parquet(path, stored):
    pq.write_table(as_table(stored), path)


def write_text(path, stored):
    with open(path, "w", newline="", encoding="utf-8") as file:
        rows = (row.values() for row in as_requests(stored))
        csv.writer(file).writerows([stored, *rows])


def write_records(path, stored):
    """A missing value is left out of its record, and within a bag is -1 or empty."""

    def value(item, kind):
        kind = getattr(kind, "value_type", kind)
        if pa.types.is_floating(kind):
            return float("nan" if item is None else item)
        if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
            return -1 if item is None else int(item)
        return b"" if item is None else str(item).encode()

    records = [
        {
            name: [value(item, stored[name][1]) for item in (c if isinstance(c, list) else [c])]
            for name, c in row.items()
            if c is not None
        }
        for row in as_requests(stored)
    ]
    logs.write_tfrecord(path, records)
