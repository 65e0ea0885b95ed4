"""Turns raw rows into the inputs of the model beside this file. It needs only NumPy.

    inputs = Encoder(folder).encode([["5", "", ..., "68fd1e64", "", ...], ...])

A row is its dense cells and then its sparse cells, without a label, or a dict of them by name. A
cell is text, a number or None, and a bag is a list of cells. This is the definition of the
encoding, written to be read and ported and not to be fast.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

MISSING_WORDS = {"", "na", "n/a", "nan", "null", "none", "\\n", "#n/a", "<na>"}
TOKEN_KEY, BAG_KEY, ROW_KEY, SHARED_KEY = 0x746F6B656E, 0x626167, 0x726F77, 0x736861726564
NO_ID = -1  # a place in a bag that holds no id
BUCKETS = 512
BOOLEANS = {"true": "1", "false": "0"}
# An exponent needs a point or a sign, as 12e4 is a hex token.
NUMBER = re.compile(r"[-+]?(\d+(e[-+]\d+)?|(\d+\.\d*|\.\d+)(e[-+]?\d+)?)", re.I | re.ASCII)
TIME = re.compile(r"(\d{4}-\d\d-\d\d).(\d\d:\d\d:\d\d)([.\d]{0,10})(Z|[-+][\d:]{0,5})?")
MAX_POWER = 400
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


def text_of(cell: Any) -> str:
    """As a CSV file has it."""
    if isinstance(cell, bytes):
        return cell.decode(errors="surrogateescape")
    return "" if cell is None else str(cell)


def plainly(text: str) -> str:
    """One spelling for each value: 17 for 17.0 and +1.7e1, 1 for true, a date for its midnight."""
    if NUMBER.fullmatch(text) and abs(int(text.lower().partition("e")[2] or 0)) <= MAX_POWER:
        digits = format(Decimal(text), "f")
        digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
        return "0" if digits == "-0" else digits
    if match := TIME.fullmatch(text):
        time = (match[2] + match[3].rstrip("0.")).replace(":", "")
        text = match[1] + (time if time.strip("0") else "")
    return BOOLEANS.get(text.lower(), re.sub('"+', '"', text).replace("\r\n", "\n"))


def token_of(cell: Any, is_id: bool, rule: str = "plain") -> int | None:
    """None if it is missing. The rules "v1" and "v1_text" are those of older runs."""
    text, is_text = text_of(cell), isinstance(cell, str | bytes)
    is_plain = is_id or rule == "plain"
    text = re.sub(r"^(-|-?[0-9]+)[.,]0+\Z", r"\1", text.strip(" ") if is_plain else text)
    if is_plain or not (is_text or (rule == "v1_text" and text.lower() in BOOLEANS)):
        text = plainly(text)
    if text == "-1" or text.lower() in MISSING_WORDS:
        return None
    if is_id:
        if not re.fullmatch("[0-9]+", text):
            raise ValueError(f"{cell!r} is not an id")
        return int(text)
    if rule == "v1" and not is_text:
        is_whole = re.fullmatch("-?[0-9]+", text)
        return int(cell if is_whole else np.float64(cell).view(np.int64)) % 2**63
    if re.fullmatch("[0-9a-fA-F]{1,15}", text):
        return int(text, 16)
    hashed = 0xCBF29CE484222325  # FNV-1a
    for byte in text.encode(errors="surrogateescape"):
        hashed = (hashed ^ byte) * 0x100000001B3 % 2**64
    return hashed >> 1


def is_rounded(cell: Any) -> bool:
    """Whether it is a float too large to tell a whole number from the next."""
    is_float = isinstance(cell, float | np.floating)
    return is_float and bool(abs(cell) >= 2 / np.finfo(type(cell)).eps)


def field_of(row: Mapping[str, Any] | None, name: str) -> Any:
    """`user.shop` may also lie in a dict under `user`."""
    outer, _, inner = name.partition(".")
    if row is not None and name not in row and outer in row:
        return field_of(row[outer], inner)
    return None if row is None else row[name]


def bucket_of(value: float | None) -> int:
    """A dense value as an id."""
    if value is None:
        return 0
    return min(max(int(math.log(value) ** 2 if value > 2 else value) + 4, 1), BUCKETS - 1)


class Encoder:
    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        description = json.loads(Path(folder, "encoding.json").read_text(encoding="utf-8"))
        self.inputs, self.settings = description["inputs"], description["encoding"]
        self.columns, self.dense_widths = description["columns"], description["dense_widths"]
        self.missing_as_unseen = (self.settings["vocabulary"] or {}).get("missing_as_unseen")
        if self.settings["vocabulary"]:
            with np.load(Path(folder, "vocabulary.npz")) as stored:
                self.vocabulary = np.split(stored["tokens"], stored["offsets"][1:-1])
        if self.settings["expansion"] == "mlperf":
            random = np.random.RandomState(0)
            shapes = zip(self.settings["vocab_sizes"], self.settings["bag_sizes"], strict=True)
            self.bag_tables = [
                random.randint(0, rows, (rows, size - 1), np.int32) for rows, size in shapes
            ]

    def encode(self, rows: Sequence[Any], first_row: int = 0) -> dict[str, np.ndarray]:
        """`first_row` is the first one's number in its data set, for the random expansion."""
        settings, dense, ids = self.settings, [], []
        count, transform = settings["num_dense"], DENSE_TRANSFORMS[settings["dense_transform"]]
        for number, row in enumerate(rows, first_row):
            if isinstance(row, Mapping):
                row = self.in_order(row)
            if len(row) != count + len(settings["vocab_sizes"]):
                raise ValueError(f"row {number} has {len(row)} cells; see encoding.json")
            values = [self.number_of(cell, feature) for feature, cell in enumerate(row[:count])]
            bags = [self.bag_of(feature, cell, number) for feature, cell in enumerate(row[count:])]
            if settings["dense_as"] != "numbers":
                bags += [[self.dense_id_of(feature, value)] for feature, value in enumerate(values)]
            if settings["shared_rows"]:
                bags = [self.shared_rows_of(feature, bag) for feature, bag in enumerate(bags)]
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

    def in_order(self, row: Mapping[str, Any]) -> list[Any]:
        if self.columns is None:
            raise ValueError("the training data had no names; give each row as a list")
        cells: list[Any] = []
        for name, width in zip(self.columns["dense"], self.dense_widths, strict=True):
            cell = field_of(row, name)
            is_list = isinstance(cell, list | tuple | np.ndarray)
            cells += list(cell) if is_list else [None] * width if cell is None else [cell]
        return cells + [field_of(row, name) for name in self.columns["sparse"]]

    def number_of(self, cell: Any, feature: int = 0) -> float | None:
        """None if it is missing."""
        word = text_of(cell).strip(" ").lower()
        if word in MISSING_WORDS:
            return 0.0 if self.settings["missing_is_zero"] else None
        value = float(BOOLEANS.get(word, word))
        value = float(np.float32(min(max(value, -FLOAT32_MAX), FLOAT32_MAX)))
        is_mark = value == -1 and feature in self.settings["minus_one_is_missing"]
        return self.number_of(None) if is_mark else value

    def look_up(self, feature: int, token: int) -> int:
        known, unseen = self.vocabulary[feature], 0 if self.missing_as_unseen else 1
        place = int(np.searchsorted(known, token))
        return unseen + 1 + place if place < len(known) and known[place] == token else unseen

    def dense_id_of(self, feature: int, value: float | None) -> int:
        if not self.missing_as_unseen:
            return bucket_of(value)
        return self.look_up(len(self.settings["vocab_sizes"]) + feature, bucket_of(value))

    def id_of(self, feature: int, cell: Any) -> int:
        settings = self.settings
        if is_rounded(cell) and not settings["takes_rounded_tokens"]:
            raise ValueError(f"the token {cell} is a float that has lost its digits; give text")
        token = token_of(cell, settings["encoded"], settings["rule"])
        size = settings["vocab_sizes"][feature]
        if token is None:
            return 0
        if settings["vocabulary"]:
            return self.look_up(feature, token)
        if not settings["encoded"]:
            return 1 + uniform(TOKEN_KEY + feature, token, size - 1) if size > 1 else 0
        return token % size if token < size or settings["wrap_ids"] else NO_ID

    def shared_rows_of(self, feature: int, bag: list[int]) -> list[int]:
        rows = self.settings["shared_rows"]
        return [NO_ID if one == NO_ID else uniform(SHARED_KEY + feature, one, rows) for one in bag]

    def pieces_of(self, cell: Any) -> list[Any]:
        """A text may hold a whole bag."""
        if not isinstance(cell, str | bytes):
            return [cell]
        text = text_of(cell)
        if text.startswith("[") and text.endswith("]"):
            text = re.sub(r"""[\[\]'"]""", "", text)
        pieces = filter(None, text.split(self.settings["bag_separator"]))
        return [] if token_of(text, is_id=False) is None else list(pieces)

    def bag_of(self, feature: int, cell: Any, row_number: int) -> list[int]:
        settings, is_list = self.settings, isinstance(cell, list | tuple | np.ndarray)
        cells = list(cell) if is_list else [cell]
        if settings["bag_separator"]:
            cells = [piece for one in cells for piece in self.pieces_of(one)]
        if feature in settings["bag_features"]:
            is_id, rule = settings["encoded"] and not settings["bag_separator"], settings["rule"]
            if not is_list and token_of(cell, is_id, rule) is None:
                cells = []
        elif not cells and settings["rule"] == "plain":
            cells = [None]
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
