"""The rows that these tests score, in several layouts."""

import pyarrow as pa

from tests.support.scoring import NAMES, raw

NEW = raw(700, seed=1)
IDS = [f"{number:05d}" for number in range(len(NEW))]


def with_ids(rows, ids=IDS):
    return [["Id", *NAMES], *([name, *row] for name, row in zip(ids, rows, strict=False))]


def as_table(rows):
    columns = zip(NAMES, zip(*rows, strict=True), strict=True)
    return pa.table({name: [cell or None for cell in cells] for name, cells in columns})


def as_records(rows):
    """Missing values are left out, as converters do."""
    return [
        {
            name: [cell.encode() if name[0] == "C" else float(cell)]
            for name, cell in zip(NAMES, row, strict=True)
            if cell or name[0] == "C"
        }
        for row in rows
    ]
