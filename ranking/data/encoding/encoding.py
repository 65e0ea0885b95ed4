"""What training settled about its rows, and so the way from decoded rows to model input."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from ranking.core.batch import Batch
from ranking.core.config.settings import DenseAs, DenseTransform, Expansion
from ranking.core.config.typed import plain
from ranking.core.errors import DataError
from ranking.core.features import Features
from ranking.core.system.storage import Location
from ranking.data.encoding.bags import expand_bags, redrawn_bags
from ranking.data.encoding.dense import (
    BUCKETS,
    bucket_ids,
    bucket_tokens,
    transform_dense,
    with_buckets,
    without_minus_ones,
)
from ranking.data.encoding.ids import table_rows
from ranking.data.encoding.mlperf_bags import MlperfBags
from ranking.data.encoding.origin import Origin
from ranking.data.encoding.shared_table import in_shared_table
from ranking.data.encoding.vocabulary import VOCABULARY_FILE, Vocabulary
from ranking.data.formats.arrow_cells import to_tokens
from ranking.data.formats.cells import TokenRule
from ranking.data.rows import RawRows
from ranking.data.scan.profile import with_tuples

_UNSTORED = ("bag_tables", "reads_hex_as_numbers", "has_random_bags", "known_buckets")

# A batch's column for `expand_late`: the number that seeds each row's random bags.
DRAW = "draw"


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
    shared_rows: int | None = None  # of the one table that all ids are hashed into, last of all
    # The rest says what training settled about stored values. See `completed` for version 1.
    rule: TokenRule = "plain"
    minus_one_is_missing: tuple[int, ...] = ()  # in these dense features
    missing_is_zero: bool = False  # even for buckets, as shards of version 1 stored it
    # Those that held several tokens in a row. To the others, an empty bag is a missing token.
    bag_features: tuple[int, ...] | None = None  # None: bags are as they are stored
    origin: Origin = field(default_factory=Origin)
    reads_hex_as_numbers: bool = False  # ff is then 255. For some rows only, and never stored
    # Outlasts `expansion`, which is None for reading prepared shards that hold the bags.
    has_random_bags: bool = field(default=False, compare=False)
    # The dense features' part of `vocabulary`, which it outlasts, as shards hold no buckets.
    known_buckets: Vocabulary | None = field(default=None, compare=False)

    @property
    def num_sparse(self) -> int:
        """Of the raw rows."""
        return len(self.vocab_sizes)

    @property
    def missing_as_unseen(self) -> bool:
        return self.known_buckets is not None

    @functools.cached_property
    def features(self) -> Features:
        """The model's input, in which the dense features' tokens follow the sparse ones."""
        buckets = 0 if self.dense_as == "numbers" else self.num_dense
        columns = self.origin.columns
        sizes = self.known_buckets.table_sizes if self.known_buckets else (BUCKETS,) * buckets
        sizes = self.vocab_sizes + sizes[:buckets]
        return Features(
            0 if self.dense_as == "tokens" else self.num_dense,
            (self.shared_rows,) * len(sizes) if self.shared_rows else sizes,
            self.bag_sizes and self.bag_sizes + (1,) * buckets,
            columns.names_of(columns.sparse) if columns else (),
            is_shared=bool(self.shared_rows),
        )

    def description(self) -> dict[str, Any]:
        """As manifests store it."""
        stored = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in _UNSTORED}
        stored["vocabulary"] = self.vocabulary and self.vocabulary.identity
        stored["origin"] = self.origin.description()
        return dict(plain(stored))

    def files(self) -> dict[str, bytes]:
        """What the description refers to."""
        return {VOCABULARY_FILE: self.vocabulary.to_bytes()} if self.vocabulary else {}

    @staticmethod
    def from_description(description: dict[str, Any], read: Callable[[str], bytes]) -> "Encoding":
        """`read` gives its `files`. What version 1 did not store is read as it was then."""
        stored = with_tuples(completed(description))
        stored["origin"] = Origin.from_description(stored["origin"])
        if stored["vocabulary"]:
            stored["vocabulary"] = Vocabulary.from_bytes(
                read(VOCABULARY_FILE), stored["vocabulary"]
            )
            stored["known_buckets"] = stored["vocabulary"].of_buckets(len(stored["vocab_sizes"]))
        return Encoding(**stored, has_random_bags=stored["expansion"] == "random")

    def stored_bag_sizes(self, fewest: np.ndarray, most: np.ndarray) -> tuple[int, ...] | None:
        """From each feature's fewest and most tokens in a row. None where they vary."""
        if self.bag_features is not None:
            least = np.where(np.isin(np.arange(len(most)), self.bag_features), 0, 1)
            fewest, most = np.maximum(fewest, least), np.maximum(most, least)
        return tuple(most.tolist()) if (fewest == most).all() and fewest.all() else None

    def for_bags(self, fewest: np.ndarray, most: np.ndarray, source: object) -> "Encoding":
        """For rows with so many tokens, which may not be as in training."""
        stored = self.stored_bag_sizes(fewest, most)
        if stored == self.bag_sizes:
            return replace(self, expansion=None)
        if not self.expansion:
            return replace(self, bag_sizes=None)
        if stored != (1,) * self.num_sparse:
            raise DataError(f"{source} is not one-hot, as the training data is.")
        return self

    def for_storage(self) -> "Encoding":
        """Leaves a missing value apart from 0, where buckets can still be made of the values."""
        return replace(self, dense_transform="kept") if self.dense_transform == "none" else self

    def unexpanded(self) -> "Encoding":
        one_hot = (1,) * self.num_sparse
        return replace(self, bag_sizes=one_hot, expansion=None) if self.expansion else self

    def unshared(self) -> "Encoding":
        return replace(self, shared_rows=None) if self.shared_rows else self

    def before_expansion(self) -> "Encoding":
        """Gives the smaller batches that `expand_late` completes."""
        return (self.unexpanded() if self.can_expand_late else self).unshared()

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
        if self.dense_as != "numbers":
            batch = with_buckets(batch, self._bucket_ids(values))
            batch["dense"] = batch["dense"][:, : self.features.num_dense]
        return self._shared(batch)

    def _shared(self, batch: Batch) -> Batch:
        if not self.shared_rows:
            return batch
        return in_shared_table(batch, self.features.bag_sizes, self.shared_rows)

    def _bucket_ids(self, values: np.ndarray) -> np.ndarray:
        if self.known_buckets is None:
            return bucket_ids(values)
        tokens, lengths = bucket_tokens(values).ravel(), np.ones(values.shape, np.int32)
        return self.known_buckets.look_up(tokens, lengths).reshape(values.shape)

    def _dense_values(self, dense: np.ndarray) -> np.ndarray:
        """NaN where missing."""
        if self.minus_one_is_missing:
            dense = without_minus_ones(dense, self.minus_one_is_missing)
        return np.nan_to_num(dense) if self.missing_is_zero else dense

    def ids_of(self, rows: RawRows) -> np.ndarray:
        """One for each token, before any expansion."""
        if self.reads_hex_as_numbers:
            rows = hex_as_numbers(rows)
        if self.vocabulary:
            return self.vocabulary.look_up(rows.tokens, rows.lengths)
        stored, hashed = self.unexpanded().bag_sizes, not self.encoded
        return table_rows(rows, self.vocab_sizes, stored, hashed=hashed, wraps=self.wrap_ids)

    @property
    def can_expand_late(self) -> bool:
        """Whether the bags follow from a batch alone, wherever that is."""
        is_ready = self.expansion != "mlperf" or self.bag_tables is not None
        return self.expansion is not None and self.bag_sizes is not None and is_ready

    @property
    def draws_each_epoch(self) -> bool:
        return self.bag_sizes is not None and (self.expansion == "random" or self.has_random_bags)

    def expand_late(self, batch: Batch) -> Batch:
        """Completes a batch of `before_expansion()`, and uses up its DRAW."""
        if not self.can_expand_late and DRAW not in batch:
            return self._shared(batch)
        features, batch = self.unshared().features, dict(batch)
        assert features.bag_sizes is not None
        sizes, draws = (features.vocab_sizes, features.bag_sizes), batch.pop(DRAW, batch["row"])
        if self.can_expand_late and self.bag_tables:
            batch["ids"] = self.bag_tables.expand(batch["ids"])
        elif self.can_expand_late:
            batch["ids"] = expand_bags(batch["ids"], draws, *sizes, self.expansion == "random")
        else:  # the stored bags are those of the first epoch
            batch["ids"] = redrawn_bags(batch["ids"], draws != batch["row"], draws, *sizes)
        return self._shared(batch)

    def expand(self, ids: np.ndarray, row_numbers: np.ndarray) -> np.ndarray:
        if self.expansion is None or self.bag_sizes is None:
            return ids
        if self.expansion == "mlperf":
            assert self.bag_tables is not None
            return self.bag_tables.expand(ids)
        per_row = self.expansion == "random"
        return expand_bags(ids, row_numbers, self.vocab_sizes, self.bag_sizes, per_row)


def hex_as_numbers(rows: RawRows) -> RawRows:
    return replace(rows, tokens=to_tokens(pa.array(rows.tokens), encoded=False), highest_ids=None)


def completed(description: dict[str, Any]) -> dict[str, Any]:
    """With the settings that it predates or leaves out."""
    marked = list(range(description["num_dense"])) if description["encoded"] else []
    absent = {
        "dense_as": "numbers",
        "shared_rows": None,
        "rule": "v1",
        "minus_one_is_missing": marked,
        "missing_is_zero": False,
        "bag_features": None,
        "origin": Origin().description(),
    }
    return absent | description
