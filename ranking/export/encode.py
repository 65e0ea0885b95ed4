"""Turns raw rows into the inputs of the model beside this file. It needs only NumPy.

    inputs = Encoder(folder).encode([["5", "", ..., "68fd1e64", "", ...], ...])

A row is its dense cells and then its sparse cells, as text and without a label. A bag is a list of
cells. This is the definition of the encoding, written to be read and ported and not to be fast.
"""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

MISSING_WORDS = {"", "na", "n/a", "nan", "null", "none", "\\n", "#n/a", "<na>"}
TOKEN_KEY, BAG_KEY, ROW_KEY = 0x746F6B656E, 0x626167, 0x726F77
NO_ID = -1  # a place in a bag that holds no id
BUCKETS = 512
FLOAT32_MAX = float(np.finfo(np.float32).max)

DENSE_TRANSFORMS = {
    "none": lambda x: x,
    "log1p": lambda x: math.log1p(max(x, 0)),
    "log_plus_3": lambda x: math.log(max(x + 3, 1)),
    "signed_log": lambda x: math.copysign(math.log1p(abs(x)), x),
}


def uniform(key: int, counter: int, bound: int) -> int:
    """A number in [0, bound), from the upper half of `splitmix64`."""
    return (splitmix64(key, counter) >> 32) * bound >> 32


def splitmix64(key: int, counter: int) -> int:
    bits = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def token_of(cell: str | int | None, is_id: bool) -> int | None:
    """None if it is missing. An integer is the token's value, as in Parquet and TFRecord."""
    if not isinstance(cell, str):
        return None if cell is None or cell == -1 else int(cell) % 2**63
    cell = re.sub(r"^(-|-?[0-9]+)[.,]0+$", r"\1", cell)  # 260.0 is 260
    if cell == "-1" or cell.lower() in MISSING_WORDS:
        return None
    if is_id:
        return int(cell)
    if re.fullmatch("[0-9a-fA-F]{1,15}", cell):
        return int(cell, 16)
    hashed = 0xCBF29CE484222325  # FNV-1a
    for byte in cell.encode():
        hashed = (hashed ^ byte) * 0x100000001B3 % 2**64
    return hashed >> 1


def bucket_of(value: float | None) -> int:
    """A dense value as an id."""
    if value is None:
        return 0
    return min(max(int(math.log(value) ** 2 if value > 2 else value) + 4, 1), BUCKETS - 1)


class Encoder:
    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        description = json.loads(Path(folder, "encoding.json").read_text(encoding="utf-8"))
        self.inputs, self.settings = description["inputs"], description["encoding"]
        if self.settings["vocabulary"]:
            with np.load(Path(folder, "vocabulary.npz")) as stored:
                self.vocabulary = np.split(stored["tokens"], stored["offsets"][1:-1])
        if self.settings["expansion"] == "mlperf":
            random = np.random.RandomState(0)
            shapes = zip(self.settings["vocab_sizes"], self.settings["bag_sizes"], strict=True)
            self.bag_tables = [
                random.randint(0, rows, (rows, size - 1), np.int32) for rows, size in shapes
            ]

    def encode(self, rows: Sequence[Sequence[Any]], first_row: int = 0) -> dict[str, np.ndarray]:
        """`first_row` is the first one's number in its data set, for the random expansion."""
        settings, dense, ids = self.settings, [], []
        count, transform = settings["num_dense"], DENSE_TRANSFORMS[settings["dense_transform"]]
        for number, row in enumerate(rows, first_row):
            if len(row) != count + len(settings["vocab_sizes"]):
                raise ValueError(f"row {number} has {len(row)} cells; see encoding.json")
            values = [self.number_of(cell) for cell in row[:count]]
            bags = [self.bag_of(feature, cell, number) for feature, cell in enumerate(row[count:])]
            if settings["dense_as"] != "numbers":
                bags += [[bucket_of(value)] for value in values]
            dense.append([transform(value or 0.0) for value in values])
            ids.append(bags)
        if settings["bag_sizes"] is None:
            longest = max([1, *(len(bag) for bags in ids for bag in bags)])
            ids = [[bag + [NO_ID] * (longest - len(bag)) for bag in bags] for bags in ids]
        arrays = {
            "dense": np.array(dense, np.float32),
            "ids": np.array(
                [np.hstack(bags) for bags in ids] if settings["bag_sizes"] else ids, np.int32
            ),
        }
        return {name: arrays[name] for name in self.inputs}

    def number_of(self, cell: str | float | None) -> float | None:
        """None if it is missing, as -1 is beside encoded ids."""
        word = "" if cell is None else str(cell).lower()
        if word in MISSING_WORDS:
            return None
        value = float({"true": "1", "false": "0"}.get(word, word))
        value = float(np.float32(min(max(value, -FLOAT32_MAX), FLOAT32_MAX)))
        return None if value == -1 and self.settings["encoded"] else value

    def id_of(self, feature: int, cell: str | int | None) -> int:
        settings = self.settings
        token, size = token_of(cell, settings["encoded"]), settings["vocab_sizes"][feature]
        if token is None:
            return 0
        if settings["vocabulary"]:
            known = self.vocabulary[feature]
            place = int(np.searchsorted(known, token))
            return 2 + place if place < len(known) and known[place] == token else 1
        if not settings["encoded"]:
            return 1 + uniform(TOKEN_KEY + feature, token, size - 1) if size > 1 else 0
        return token % size if token < size or settings["wrap_ids"] else NO_ID

    def bag_of(self, feature: int, cell: Any, row_number: int) -> list[int]:
        cells = cell if isinstance(cell, list | tuple | np.ndarray) else [cell]
        ids, expansion = [self.id_of(feature, one) for one in cells], self.settings["expansion"]
        if self.settings["bag_sizes"] is None:
            return ids
        rows, size = self.settings["vocab_sizes"][feature], self.settings["bag_sizes"][feature]
        if len(ids) > size:
            raise ValueError(f"feature {feature} has {len(ids)} ids; the model takes {size}")
        if not expansion or len(ids) != 1 or ids[0] == NO_ID:
            return ids + [NO_ID] * (size - len(ids))
        if expansion == "mlperf":
            return [*ids, *self.bag_tables[feature][ids[0]].tolist()]
        seed = (ROW_KEY, row_number) if expansion == "random" else (BAG_KEY, ids[0])
        key = splitmix64(seed[0] + feature, seed[1])
        return [*ids, *(uniform(key, place, rows) for place in range(1, size))]
