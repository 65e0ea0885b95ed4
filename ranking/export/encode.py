"""Turns raw rows into the inputs of the model beside this file. It needs only NumPy.

    inputs = Encoder(folder).encode([["5", "", ..., "68fd1e64", "", ...], ...])

A row is its dense cells and then its sparse cells, without a label, or a dict of them by name. A
cell is text, a number or None, and a bag is a list of cells. An absent key is a missing value.

This is the definition of the encoding, to be read and ported. `token_of` and `number_of` say what
a cell means; `plain_digits` only spares the usual cells those calls.
"""

import difflib
import functools
import json
import math
import re
from collections.abc import Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from itertools import chain
from numbers import Number
from operator import itemgetter
from pathlib import Path
from string import hexdigits
from typing import Any

import numpy as np

MISSING_WORDS = {"", "na", "n/a", "nan", "null", "none", "\\n", "#n/a", "<na>"}
TOKEN_KEY, BAG_KEY, ROW_KEY, SHARED_KEY = 0x746F6B656E, 0x626167, 0x726F77, 0x736861726564
NO_ID = -1  # a place in a bag that holds no id
MISSING, NO_TOKEN = -1, -2  # among tokens: an empty cell, and a place in a bag without a cell
BUCKETS = 512
LISTS = (list, tuple, np.ndarray)
BOOLEANS = {"true": "1", "false": "0"}
# An exponent needs a point or a sign, as 12e4 is a hex token.
NUMBER = re.compile(r"[-+]?(\d+(e[-+]\d+)?|(\d+\.\d*|\.\d+)(e[-+]?\d+)?)", re.I | re.ASCII)
TIME = re.compile(r"(\d{4}-\d\d-\d\d).(\d\d:\d\d:\d\d)([.\d]{0,10})(Z|[-+][\d:]{0,5})?")
MAX_POWER, MAX_DIGITS, BITS = 400, 15, 2**64 - 1
DIGITS = bytes(int(chr(byte), 16) if chr(byte) in hexdigits else 255 for byte in range(256))
FLOAT32_MAX = float(np.finfo(np.float32).max)

DENSE_TRANSFORMS = {
    "none": lambda x: x,
    "log1p": lambda x: np.log1p(np.maximum(x, 0)),
    "log_plus_3": lambda x: np.log(np.maximum(x + 3, 1)),
    "signed_log": lambda x: np.copysign(np.log1p(np.abs(x)), x),
}


def uniform(key: Any, counter: Any, bound: Any) -> Any:
    """A number in [0, bound), from the upper half of `splitmix64`."""
    return (splitmix64(key, counter) >> 32) * bound >> 32


def splitmix64(key: Any, counter: Any) -> Any:
    """Of whole numbers, or arrays of uint64."""
    bits = (key + (counter + 1) * 0x9E3779B97F4A7C15) & BITS
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & BITS
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & BITS
    return bits ^ bits >> 31


def text_of(cell: Any) -> str:
    """As a CSV file has it."""
    if isinstance(cell, bytes | bytearray):
        return cell.decode(errors="surrogateescape")
    if isinstance(cell, str):
        return str.__str__(cell)  # the value of an enumeration's member, and not its name
    if cell is None or str(cell) in ("<NA>", "NaT"):
        return ""
    if not isinstance(cell, Number | date | time | np.generic):
        raise ValueError(f"a value is a {type(cell).__name__}; expected text, a number or a date")
    return str(cell)


def plainly(text: str) -> str:
    """One spelling for each value: 17 for 17.0 and +1.7e1, 1 for true, a date for its midnight."""
    if NUMBER.fullmatch(text) and abs(int(text.lower().partition("e")[2] or 0)) <= MAX_POWER:
        digits = format(Decimal(text), "f")
        digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
        return "0" if digits == "-0" else digits
    if match := TIME.fullmatch(text):
        clock = (match[2] + match[3].rstrip("0.")).replace(":", "")
        text = match[1] + (clock if clock.strip("0") else "")
    return BOOLEANS.get(text.lower(), re.sub('"+', '"', text).replace("\r\n", "\n"))


def token_of(cell: Any, is_id: bool, rule: str = "plain") -> int:
    """MISSING if it is. The rules "v1" and "v1_text" are those of older runs."""
    text, is_text = text_of(cell), isinstance(cell, str | bytes)
    is_plain = is_id or rule == "plain"
    text = re.sub(r"^(-|-?[0-9]+)[.,]0+\Z", r"\1", text.strip(" ") if is_plain else text)
    if is_plain or not (is_text or (rule == "v1_text" and text.lower() in BOOLEANS)):
        text = plainly(text)
    if text == "-1" or text.lower() in MISSING_WORDS:
        return MISSING
    if is_id:
        if not re.fullmatch("[0-9]+", text) or int(text) >= 2**63:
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


token_of_text = functools.lru_cache(1 << 16)(token_of)  # words recur


def number_of(cell: Any) -> float:
    """NaN if it is missing."""
    word = text_of(cell).strip(" ").lower()
    return math.nan if word in MISSING_WORDS else float(BOOLEANS.get(word, word))


def plain_digits(cells: list[Any], base: int, spells: bool = True) -> tuple[np.ndarray, list[int]]:
    """int64: the value of each cell that is up to 15 digits, or MISSING for one that is empty.

    Also the places of the other cells. An int counts as its decimal digits, if it `spells`.
    """
    try:
        joined = "\0".join(cells)
    except TypeError:
        spelled = int if spells else None
        cells = [
            c if type(c) is str else "" if c is None else str(c) if type(c) is spelled else "?"
            for c in cells
        ]
        joined = "\0".join(cells)
    text = ("?" * MAX_DIGITS + joined + "\0").encode("ascii", "replace")
    ends = np.flatnonzero(np.frombuffer(text, np.uint8) == 0)
    if len(ends) > len(cells) > 0:
        return plain_digits([cell.replace("\0", "?") for cell in cells], base)
    ends = ends[: len(cells)]
    lengths = ends - np.append(MAX_DIGITS, ends[:-1] + 1)
    places = np.arange(min(lengths.max(initial=0), MAX_DIGITS))[:, None]  # from the last digit
    digits = np.frombuffer(text.translate(DIGITS), np.uint8).take(ends - 1 - places)
    digits *= places < lengths
    values = np.where(lengths, np.einsum("p,pc->c", base ** places[:, 0], digits), MISSING)
    are_others = (digits.max(axis=0, initial=0) >= base) | (lengths > MAX_DIGITS)
    return values, np.flatnonzero(are_others).tolist()


def is_rounded(cell: Any) -> bool:
    """Whether it is a float too large to tell a whole number from the next."""
    is_float = isinstance(cell, float | np.floating)
    return is_float and bool(abs(cell) >= 2 / np.finfo(type(cell)).eps)


def flat(row: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """`user.shop` may also lie in a dict under `user`."""
    cells = {}
    for key, cell in row.items():
        cells[f"{prefix}{key}"] = cell
        if isinstance(cell, dict):
            cells.update(flat(cell, f"{prefix}{key}."))
    return cells


def bucket_of(values: np.ndarray) -> np.ndarray:
    """Dense values, with NaN for missing ones, as ids."""
    buckets = np.where(values > 2, np.log(np.maximum(values, 2)) ** 2, values)
    ids = np.clip(np.trunc(buckets) + 4, 1, BUCKETS - 1)
    return np.where(np.isnan(values), 0, ids).astype(np.int64)


@functools.lru_cache(64)
def places_of(sizes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Of bags of these sizes, side by side: each place's feature, and its index in the bag."""
    features = np.repeat(np.arange(len(sizes)), sizes)
    return features, np.arange(len(features)) - np.searchsorted(features, features)


class Encoder:
    """Threads may share it."""

    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        description = json.loads(Path(folder, "encoding.json").read_text(encoding="utf-8"))
        self.inputs, self.settings = description["inputs"], description["encoding"]
        self.columns, self.dense_widths = description["columns"], description["dense_widths"]
        self.names = [*self.columns["dense"], *self.columns["sparse"]] if self.columns else []
        self.name_set, self.other_columns = set(self.names), description.get("other_columns", ())
        self.all_of = itemgetter(*self.names or [None])
        self.check_keys = functools.lru_cache(1024)(self.refuse_misspelt)
        self.table_rows = np.array(self.settings["vocab_sizes"], np.uint64)
        self.missing_as_unseen = (self.settings["vocabulary"] or {}).get("missing_as_unseen")
        if self.settings["vocabulary"]:
            with np.load(Path(folder, "vocabulary.npz")) as stored:
                self.known, self.offsets = np.append(stored["tokens"], 0), stored["offsets"]
                self.places = np.append(stored["places"], 0) if "places" in stored else None
            self.vocabulary = np.split(self.known[:-1], self.offsets[1:-1])
        if self.settings["expansion"] == "mlperf":
            random = np.random.RandomState(0)
            shapes = zip(self.settings["vocab_sizes"], self.settings["bag_sizes"], strict=True)
            self.bag_tables = [
                random.randint(0, rows, (rows, size - 1), np.int32) for rows, size in shapes
            ]

    def encode(self, rows: Sequence[Any], first_row: int = 0) -> dict[str, np.ndarray]:
        """`first_row` is the first one's number in its data set, for the random expansion."""
        settings, count, sparse = self.settings, self.settings["num_dense"], len(self.table_rows)
        dense_cells: list[Any] = []
        sparse_cells: list[Any] = []
        for number, row in enumerate([rows] if isinstance(rows, Mapping) else rows, first_row):
            if type(row) is not list and hasattr(row, "keys"):
                row = self.in_order(row if type(row) is dict else dict(row))
            if len(row) != count + sparse:
                raise ValueError(f"row {number} has {len(row)} cells; see encoding.json")
            dense_cells.extend(row[:count])
            sparse_cells.extend(row[count:])
        tokens, lengths = self.bags_of(sparse_cells)
        values = self.numbers_of(dense_cells, len(lengths))
        longest = int(lengths.max(initial=1))
        sizes = tuple(settings["bag_sizes"] or [longest] * sparse)
        ids = self.ids_of(tokens, lengths, sizes)
        if settings["expansion"]:
            ids = self.expanded(ids, lengths, sizes, first_row)
        if settings["dense_as"] != "numbers":
            room = 1 if settings["bag_sizes"] else longest
            buckets = np.full((len(ids), count * room), NO_ID)
            buckets[:, ::room] = self.dense_ids_of(values)
            ids, sizes = np.hstack([ids, buckets]), sizes + (room,) * count
        if settings["shared_rows"]:
            keys = (SHARED_KEY + places_of(sizes)[0]).astype(np.uint64)
            shared = uniform(keys, ids.astype(np.uint64), settings["shared_rows"])
            ids = np.where(ids == NO_ID, NO_ID, shared.astype(np.int64))
        if not settings["bag_sizes"]:
            ids = ids.reshape(len(ids), len(sizes), longest)
        dense = DENSE_TRANSFORMS[settings["dense_transform"]](np.where(np.isnan(values), 0, values))
        arrays = {"dense": dense.astype(np.float32), "ids": ids.astype(np.int32, order="C")}
        return {name: arrays[name] for name in self.inputs}

    def named_cells(self, row: Mapping[str, Any]) -> Sequence[Any]:
        if type(row) is dict and len(row) >= len(self.names) > 1:
            try:
                cells: Sequence[Any] = self.all_of(row)
                return cells
            except KeyError:
                pass
        if not self.name_set.issuperset(row):
            self.check_keys(tuple(row := flat(row)))
        return tuple(map(row.get, self.names))

    def in_order(self, row: Mapping[str, Any]) -> Sequence[Any]:
        if self.columns is None:
            raise ValueError("the training data had no names; give each row as a list")
        cells, count = self.named_cells(row), len(self.dense_widths)
        if count == self.settings["num_dense"]:
            return cells
        vectors = [
            cell if isinstance(cell, LISTS) else [None] * width if cell is None else [cell]
            for cell, width in zip(cells[:count], self.dense_widths, strict=True)
        ]
        if list(map(len, vectors)) != self.dense_widths:
            raise ValueError(f"the dense columns take {self.dense_widths} values")
        return [*chain.from_iterable(vectors), *cells[count:]]

    def refuse_misspelt(self, keys: tuple[str, ...]) -> None:
        """Or a feature would pass for missing. C0 may show that all the others are one off."""
        absent = {name.lower(): name for name in self.names if name not in keys}
        if len(absent) == len(self.names):
            raise ValueError(f"a row has none of the model's columns: {', '.join(self.names)}")
        stems = {name.rstrip("0123456789") for name in map(str.lower, self.names)}
        for key in keys:
            if any(f"{name}.".startswith(f"{key}.") for name in (*self.names, *self.other_columns)):
                continue
            is_numbered = key[-1:].isdigit() and key.lower().rstrip("0123456789") in stems
            if alike := difflib.get_close_matches(
                key.lower(), absent, 1, 0 if is_numbered else 0.75
            ):
                raise ValueError(
                    f"the model has no column '{key}', and '{absent[alike[0]]}' is absent; "
                    "if that value is missing, give it as None"
                )

    def numbers_of(self, cells: list[Any], rows: int) -> np.ndarray:
        """float64 [rows, dense features], as exact as float32, with NaN where missing."""
        if set(map(type, cells)) <= {int, float, type(None)}:
            values = np.array(cells, np.float64)
        else:
            whole, others = plain_digits(cells, 10)
            values = np.where(whole == MISSING, np.nan, whole)
            values[others] = [number_of(cells[at]) for at in others]
        values = np.minimum(np.maximum(values, -FLOAT32_MAX), FLOAT32_MAX).astype(np.float32)
        values = values.astype(np.float64).reshape(rows, self.settings["num_dense"])
        if marked := self.settings["minus_one_is_missing"]:
            values[:, marked] = np.where(values[:, marked] == -1, np.nan, values[:, marked])
        return np.nan_to_num(values) if self.settings["missing_is_zero"] else values

    def bags_of(self, cells: list[Any]) -> tuple[np.ndarray, np.ndarray]:
        """The tokens, bag after bag, and the number in each bag: [rows, sparse features]."""
        settings, count = self.settings, len(self.table_rows)
        if not (settings["bag_separator"] or settings["bag_features"]):
            tokens = self.tokens_of(cells)
            if tokens is not None:
                return tokens, np.ones((len(cells) // count, count), np.int64)
        bags = [self.bag_of(at % count, cell) for at, cell in enumerate(cells)]
        tokens = self.tokens_of(list(chain.from_iterable(bags)))
        if tokens is None:
            raise ValueError("a bag holds a list; expected text, numbers or None")
        return tokens, np.array(list(map(len, bags)), np.int64).reshape(-1, count)

    def tokens_of(self, cells: list[Any]) -> np.ndarray | None:
        """None if there is a list among them."""
        is_id, rule = self.settings["encoded"], self.settings["rule"]
        tokens, others = plain_digits(cells, 10 if is_id else 16, spells=is_id or rule != "v1")
        for at in others:
            if isinstance(cell := cells[at], LISTS):
                return None
            if is_rounded(cell) and not self.settings["takes_rounded_tokens"]:
                raise ValueError(f"the token {cell} is a float that has lost its digits; give text")
            tokens[at] = (token_of_text if type(cell) is str else token_of)(cell, is_id, rule)
        return tokens

    def pieces_of(self, cell: Any) -> list[Any]:
        """A text may hold a whole bag."""
        if not isinstance(cell, str | bytes):
            return [cell]
        text = text_of(cell)
        if text.startswith("[") and text.endswith("]"):
            text = re.sub(r"""[\[\]'"]""", "", text)
        pieces = filter(None, text.split(self.settings["bag_separator"]))
        return [] if token_of_text(text, False) == MISSING else list(pieces)

    def bag_of(self, feature: int, cell: Any) -> list[Any]:
        settings, is_list = self.settings, isinstance(cell, LISTS)
        cells = list(cell) if is_list else [cell]
        if settings["bag_separator"]:
            cells = [piece for one in cells for piece in self.pieces_of(one)]
        if feature in settings["bag_features"]:
            is_id, rule = settings["encoded"] and not settings["bag_separator"], settings["rule"]
            return [] if not is_list and token_of(cell, is_id, rule) == MISSING else cells
        return [None] if not cells and settings["rule"] == "plain" else cells

    def ids_of(self, tokens: np.ndarray, lengths: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
        """int64 [rows, places]: the bags side by side, each padded to its size with NO_ID."""
        settings, (features, indices) = self.settings, places_of(sizes)
        if (too_long := lengths > sizes).any():
            row, at = np.argwhere(too_long)[0]
            raise ValueError(
                f"feature {at} has {lengths[row, at]} ids; the model takes {sizes[at]}"
            )
        placed = np.full((len(lengths), len(features)), NO_TOKEN)
        placed[indices < lengths[:, features]] = tokens
        rows, unsigned = self.table_rows[features], placed.astype(np.uint64)
        if settings["vocabulary"]:
            ids = self.look_up(placed, features)
        elif not settings["encoded"]:
            hashed = 1 + uniform((TOKEN_KEY + features).astype(np.uint64), unsigned, rows - 1)
            ids = (hashed * (rows > 1)).astype(np.int64)
        elif settings["wrap_ids"]:
            ids = (unsigned % rows).astype(np.int64)
        else:
            ids = np.where(unsigned < rows, placed, NO_ID)
        ids[placed == MISSING], ids[placed == NO_TOKEN] = 0, NO_ID
        return ids

    def look_up(self, tokens: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Of [rows, places], and each place's feature."""
        columns = zip(features.tolist(), tokens.T, strict=True)
        ranks = np.array([self.vocabulary[at].searchsorted(own) for at, own in columns]).T
        found, unseen = self.offsets[features] + ranks, 0 if self.missing_as_unseen else 1
        are_known = (found < self.offsets[features + 1]) & (self.known[found] == tokens)
        places = ranks if self.places is None else self.places[found]
        return np.where(are_known, unseen + 1 + places, unseen)

    def dense_ids_of(self, values: np.ndarray) -> np.ndarray:
        if not (self.missing_as_unseen and values.size):
            return bucket_of(values)
        return self.look_up(bucket_of(values), len(self.table_rows) + np.arange(values.shape[1]))

    def expanded(
        self, ids: np.ndarray, lengths: np.ndarray, sizes: tuple[int, ...], first_row: int
    ) -> np.ndarray:
        """Fills each bag that holds one id."""
        expansion, (features, indices) = self.settings["expansion"], places_of(sizes)
        own = ids[:, indices == 0]
        if expansion == "mlperf":
            bags = [(own[:, [at]], table[own[:, at]]) for at, table in enumerate(self.bag_tables)]
            drawn = np.hstack(list(chain.from_iterable(bags)))
        else:
            numbers = np.arange(first_row, first_row + len(ids))[:, None]
            key, seeds = (ROW_KEY, numbers) if expansion == "random" else (BAG_KEY, own)
            keys = splitmix64(key + np.arange(len(sizes), dtype=np.uint64), seeds.astype(np.uint64))
            drawn = uniform(keys[:, features], indices.astype(np.uint64), self.table_rows[features])
        are_drawn = ((lengths == 1) & (own != NO_ID))[:, features] & (indices > 0)
        return np.where(are_drawn, drawn.astype(np.int64), ids)
