"""From decoded rows to model input: dense transforms, hashing and multi-hot expansion."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from ranking.core.batch import NO_ID, Batch
from ranking.core.config.settings import DenseAs, DenseTransform, Expansion
from ranking.core.config.typed import plain
from ranking.core.errors import DataError
from ranking.core.features import Features, offsets_of
from ranking.core.kernels.hashing import below, draw
from ranking.core.kernels.jit import kernel
from ranking.core.system.storage import Location
from ranking.data.encoding.dense_buckets import BUCKETS, bucket_ids, with_buckets
from ranking.data.encoding.mlperf_bags import MlperfBags
from ranking.data.encoding.vocabulary import VOCABULARY_FILE, Vocabulary
from ranking.data.formats.arrow_cells import to_tokens
from ranking.data.formats.cells import TokenRule
from ranking.data.formats.columns.roles import Columns
from ranking.data.rows import MISSING, RawRows
from ranking.data.scan.looks import Looks, with_tuples

# Stored models depend on these keys.
_TOKEN_KEY, _BAG_KEY, _ROW_KEY = 0x746F6B656E, 0x626167, 0x726F77
_UNSTORED = ("bag_tables", "reads_hex_as_numbers")
_IDS_AT_ONCE = 512
_FLOAT_MAX = np.finfo(np.float32).max


@dataclass(frozen=True)
class Origin:
    """The first training file, with which later rows are matched. It changes no batch."""

    columns: Columns | None = None
    looks: Looks | None = None
    had_rounded_tokens: bool = False
    was_prepared: bool = False  # a shard outside its folder, and so taken for any other file

    @staticmethod
    def from_description(fields: dict[str, Any]) -> "Origin":
        columns, looks = fields["columns"], fields["looks"]
        return replace(
            Origin(**fields),
            columns=columns and Columns(**with_tuples(columns)),
            looks=looks and Looks.from_description(looks),
        )


@dataclass(frozen=True)
class Encoding:
    num_dense: int
    dense_transform: DenseTransform | Literal["kept"]
    encoded: bool  # the files hold decimal ids, not tokens
    vocab_sizes: tuple[int, ...]
    bag_sizes: tuple[int, ...] | None  # None: they vary
    expansion: Expansion | None = None  # how one id a feature becomes `bag_sizes`
    wrap_ids: bool = False
    vocabulary: Vocabulary | None = None
    bag_tables: MlperfBags | None = None
    dense_as: DenseAs = "numbers"
    # The rest says what training settled about stored values. See `completed` for version 1.
    rule: TokenRule = "plain"
    minus_one_is_missing: tuple[int, ...] = ()  # in these dense features
    missing_is_zero: bool = False  # even for buckets, as shards of version 1 stored it
    # Those that held several tokens in a row. To the others, an empty bag is a missing token.
    bag_features: tuple[int, ...] | None = None  # None: bags are as they are stored
    origin: Origin = field(default_factory=Origin)
    reads_hex_as_numbers: bool = False  # ff is then 255. For some rows only, and never stored

    @property
    def features(self) -> Features:
        """The model's input, in which the dense features' tokens follow the sparse ones."""
        buckets = 0 if self.dense_as == "numbers" else self.num_dense
        return Features(
            0 if self.dense_as == "tokens" else self.num_dense,
            self.vocab_sizes + (BUCKETS,) * buckets,
            self.bag_sizes and self.bag_sizes + (1,) * buckets,
        )

    def description(self) -> dict[str, Any]:
        """As manifests store it."""
        fields = {name: value for name, value in vars(self).items() if name not in _UNSTORED}
        return dict(plain(fields | {"vocabulary": self.vocabulary and self.vocabulary.identity}))

    def files(self) -> dict[str, bytes]:
        """What the description refers to."""
        return {VOCABULARY_FILE: self.vocabulary.to_bytes()} if self.vocabulary else {}

    @staticmethod
    def from_description(description: dict[str, Any], read: Callable[[str], bytes]) -> "Encoding":
        """`read` gives its `files`. What version 1 did not store is read as it was then."""
        fields = with_tuples(completed(description))
        fields["origin"] = Origin.from_description(fields["origin"])
        if fields["vocabulary"]:
            fields["vocabulary"] = Vocabulary.from_bytes(
                read(VOCABULARY_FILE), fields["vocabulary"]
            )
        return Encoding(**fields)

    def stored_bag_sizes(self, fewest: np.ndarray, most: np.ndarray) -> tuple[int, ...] | None:
        """From each feature's fewest and most tokens in a row. None where they vary."""
        if self.bag_features is not None:
            least = np.isin(np.arange(len(most)), self.bag_features, invert=True)
            fewest, most = np.maximum(fewest, least), np.maximum(most, least)
        return tuple(most.tolist()) if (fewest == most).all() and fewest.all() else None

    def for_bags(self, fewest: np.ndarray, most: np.ndarray, source: object) -> "Encoding":
        """For rows with so many tokens, which may not be as in training."""
        stored = self.stored_bag_sizes(fewest, most)
        if stored == self.bag_sizes:
            return replace(self, expansion=None)
        if not self.expansion:
            return replace(self, bag_sizes=None)
        if stored != (1,) * len(self.vocab_sizes):
            raise DataError(f"{source} is not one-hot, as the training data is.")
        return self

    def for_storage(self) -> "Encoding":
        """Leaves a missing value apart from 0, where buckets can still be made of the values."""
        return replace(self, dense_transform="kept") if self.dense_transform == "none" else self

    def unexpanded(self) -> "Encoding":
        one_hot = (1,) * len(self.vocab_sizes)
        return replace(self, bag_sizes=one_hot, expansion=None) if self.expansion else self

    def with_bag_tables(self, cache: Location) -> "Encoding":
        """Ready to expand: MLPerf's way needs tables, which are made in the cache if absent."""
        if self.expansion != "mlperf" or self.bag_sizes is None:
            return self
        return replace(self, bag_tables=MlperfBags.make(self.vocab_sizes, self.bag_sizes, cache))

    def encode(self, rows: RawRows, row_numbers: np.ndarray) -> Batch:
        """`row_numbers` seed the random expansion. An id beyond its table becomes NO_ID."""
        if self.bag_features is not None:
            rows = rows.with_missing_tokens(but=self.bag_features)
        ids, values = self.ids_of(rows), self._dense_values(rows.dense)
        batch = {
            "label": rows.label,
            "weight": rows.weight,
            "dense": transform_dense(values, self.dense_transform),
        }
        if self.bag_sizes is None:
            batch |= {"ids": ids, "lengths": rows.lengths}
        else:
            batch["ids"] = self.expand(ids.reshape(len(rows), -1), row_numbers)
        if self.dense_as == "numbers":
            return batch
        batch = with_buckets(batch, bucket_ids(values))
        return batch | {"dense": batch["dense"][:, : self.features.num_dense]}

    def _dense_values(self, dense: np.ndarray) -> np.ndarray:
        """NaN where missing."""
        if self.minus_one_is_missing:
            marks = np.full(self.num_dense, np.nan, np.float32)
            marks[list(self.minus_one_is_missing)] = -1
            dense = np.where(dense == marks, np.float32("nan"), dense)
        return np.nan_to_num(dense) if self.missing_is_zero else dense

    def ids_of(self, rows: RawRows) -> np.ndarray:
        """One for each token, before any expansion."""
        if self.reads_hex_as_numbers:
            rows = replace(rows, tokens=to_tokens(pa.array(rows.tokens), encoded=False))
        if self.vocabulary:
            return self.vocabulary.look_up(rows.tokens, rows.lengths)
        stored = self.unexpanded().bag_sizes
        if stored and len(rows.tokens) == len(rows) * sum(stored) and not self.wrap_ids:
            return _to_ids_by_place(
                rows.tokens, *_places(self.vocab_sizes, stored), not self.encoded
            )
        sizes = np.array(self.vocab_sizes, np.int64)
        return _to_ids(rows.tokens, rows.lengths, sizes, not self.encoded, self.wrap_ids)

    @property
    def can_expand_late(self) -> bool:
        """Whether the bags follow from a batch alone, wherever that is."""
        return self.expansion in ("hash", "random") and self.bag_sizes is not None

    def expand_late(self, batch: Batch) -> Batch:
        """Completes a batch of `unexpanded()`, if `can_expand_late`."""
        if not self.can_expand_late:
            return batch
        features = self.features
        assert features.bag_sizes is not None
        sizes, offsets = np.array(features.vocab_sizes, np.int64), offsets_of(features.bag_sizes)
        # One array type each, so one compilation.
        ids, rows = (np.require(batch[name], requirements=["C", "W"]) for name in ("ids", "row"))
        return batch | {"ids": _expand(ids, sizes, offsets, self.expansion == "random", rows)}

    def expand(self, ids: np.ndarray, row_numbers: np.ndarray) -> np.ndarray:
        if self.expansion is None or self.bag_sizes is None:
            return ids
        if self.expansion == "mlperf":
            assert self.bag_tables is not None
            return self.bag_tables.expand(ids)
        sizes, per_row = np.array(self.vocab_sizes, np.int64), self.expansion == "random"
        return _expand(ids, sizes, offsets_of(self.bag_sizes), per_row, row_numbers)


def completed(description: dict[str, Any]) -> dict[str, Any]:
    """With the settings that it predates or leaves out."""
    marked = list(range(description["num_dense"])) if description["encoded"] else []
    absent = {
        "dense_as": "numbers",
        "rule": "v1",
        "minus_one_is_missing": marked,
        "missing_is_zero": False,
        "bag_features": None,
        "origin": plain(Origin()),
    }
    return absent | description


def transform_dense(values: np.ndarray, transform: str) -> np.ndarray:
    """Finite for every input. Missing values count as 0, unless they are "kept"."""
    if transform == "kept":
        return np.asarray(np.clip(values, -_FLOAT_MAX, _FLOAT_MAX))
    lowest = np.float32(0) if transform == "log1p" else -_FLOAT_MAX
    values = _finite(values.ravel(), lowest).reshape(values.shape)
    if transform == "log1p":
        return np.log1p(values, out=values)
    if transform == "log_plus_3":
        return np.log(np.maximum(values + 3, 1))
    if transform == "signed_log":
        return np.copysign(np.log1p(np.abs(values)), values)
    return values


@kernel()
def _finite(values: np.ndarray, lowest: np.float32) -> np.ndarray:
    finite = np.empty_like(values)
    for index in range(len(values)):
        value = np.float32(0) if np.isnan(values[index]) else values[index]
        value = value if value > lowest else lowest
        finite[index] = value if value < _FLOAT_MAX else _FLOAT_MAX
    return finite


@functools.lru_cache(maxsize=8)
def _places(
    vocab_sizes: tuple[int, ...], bag_sizes: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The feature and the table size of each id of a few rows."""
    one_row = np.repeat(np.arange(len(bag_sizes)), bag_sizes)
    features = np.tile(one_row, -(-_IDS_AT_ONCE // len(one_row)))
    return features, np.array(vocab_sizes, np.int64)[features]


@kernel()
def _to_ids_by_place(
    tokens: np.ndarray, features: np.ndarray, sizes: np.ndarray, hashed: bool
) -> np.ndarray:
    """As `_to_ids`, for bags of fixed sizes, in loops that vectorize."""
    ids = np.empty(len(tokens), np.int32)
    for start in range(0, len(tokens), len(features)):
        some, out = tokens[start : start + len(features)], ids[start:]
        if hashed:
            for at in range(len(some)):
                row = 1 + below(draw(_TOKEN_KEY + features[at], some[at]), sizes[at] - 1)
                out[at] = 0 if (some[at] == MISSING) | (sizes[at] == 1) else row
        else:
            for at in range(len(some)):
                row = some[at] if some[at] < sizes[at] else NO_ID
                out[at] = 0 if some[at] == MISSING else row
    return ids


@kernel()
def _to_ids(
    tokens: np.ndarray, lengths: np.ndarray, sizes: np.ndarray, hashed: bool, wraps: bool
) -> np.ndarray:
    """A missing token is id 0, which hashing leaves to it alone."""
    ids = np.empty(len(tokens), np.int32)
    position = np.uintp(0)
    for row in range(lengths.shape[0]):
        for feature in range(lengths.shape[1]):
            size = sizes[feature]
            for _ in range(lengths[row, feature]):
                token = tokens[position]
                if token == MISSING or (hashed and size == 1):
                    ids[position] = 0
                elif hashed:
                    ids[position] = 1 + below(draw(_TOKEN_KEY + feature, token), size - 1)
                else:
                    ids[position] = token if token < size else token % size if wraps else NO_ID
                position += np.uintp(1)
    return ids


@kernel()
def _expand(
    ids: np.ndarray, sizes: np.ndarray, bag_offsets: np.ndarray, per_row: bool, rows: np.ndarray
) -> np.ndarray:
    """[N, F] -> [N, I]: each id, then others that are uniform over its table."""
    width = bag_offsets[-1]
    bags = np.empty((len(ids), width), np.int32)
    # Spelled out for each id of a row, so that the draws are one loop, which vectorizes.
    features, places, bounds = np.empty((3, width), np.int64)
    for feature in range(len(sizes)):
        for at in range(bag_offsets[feature], bag_offsets[feature + 1]):
            features[at], places[at] = feature, at - bag_offsets[feature]
            bounds[at] = sizes[feature]
    bag_keys, keys = np.empty(len(sizes), np.uint64), np.empty(width, np.uint64)
    for row in range(len(ids)):
        for feature in range(len(sizes)):
            stream, counter = (
                (_ROW_KEY, rows[row]) if per_row else (_BAG_KEY, np.int64(ids[row, feature]))
            )
            bag_keys[feature] = draw(stream + feature, counter)
        for at in range(width):
            keys[at] = bag_keys[np.uintp(features[at])]
        for at in range(width):
            bags[row, at] = below(draw(keys[at], places[at]), bounds[at])
        for feature in range(len(sizes)):
            bags[row, np.uintp(bag_offsets[feature])] = ids[row, feature]
            if ids[row, feature] == NO_ID:
                for at in range(bag_offsets[feature], bag_offsets[feature + 1]):
                    bags[row, at] = NO_ID
    return bags
