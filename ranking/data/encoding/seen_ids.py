"""Finds a feature that version 1 read as other tokens: to it, 17 and the text 17 were two.

It did not store which of the two it saw. Where rows can be read either way, the ids that training
has seen show whether the reading is the wrong one.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ranking.core.checkpoint.files import Checkpoint
from ranking.core.checkpoint.state import StateTensor
from ranking.data.encoding.encoding import Encoding
from ranking.data.formats.arrow_cells import to_tokens
from ranking.data.formats.reader import Detected
from ranking.data.rows import RawRows, Source

SAMPLED_ROWS = 1024
_TRAINING_ROWS = 16_384
_TOKENS_TO_JUDGE = 16
_MOST_TABLE_ROWS = 2**21
_BOOLEANS = (("False", "True"), ("false", "true"), ("FALSE", "TRUE"))


@dataclass(frozen=True)
class SeenIds:
    encoding: Encoding
    of_feature: Callable[[int], np.ndarray | None]  # bool [rows of its table], if known
    is_format_known: bool = False  # so that the rule "v1" says that training was not on text

    @staticmethod
    def in_checkpoint(
        encoding: Encoding, checkpoint: Checkpoint, is_format_known: bool = False
    ) -> "SeenIds":
        """An optimizer's state is still what it began as, in the rows that no batch has used."""

        @functools.cache
        def of_feature(feature: int) -> np.ndarray | None:
            rows = encoding.vocab_sizes[feature]
            shapes = checkpoint.manifest["shapes"]
            names = [f"embeddings.{feature}:{slot}" for slot in ("accumulator", "variance")]
            name = next((name for name in names if name in shapes), None)
            if name is None or encoding.shared_rows or rows > _MOST_TABLE_ROWS:
                return None
            state = np.empty(shapes[name], np.float32)
            checkpoint.load({name: StateTensor.of_array(state)})
            return np.asarray((state > state.min()).reshape(rows, -1).any(axis=1))

        return SeenIds(encoding, of_feature, is_format_known)

    @staticmethod
    def in_rows(encoding: Encoding, source: Source, reading: Encoding) -> "SeenIds":
        """By the first training rows. `reading` is not `encoding` where those are prepared."""

        @functools.cache
        def ids() -> list[np.ndarray]:
            rows = source.read(0, min(source.rows, _TRAINING_ROWS))
            return replace(rows, tokens=_ids_in_any_bags(reading, rows)).tokens_by_feature()

        def of_feature(feature: int) -> np.ndarray:
            return np.isin(np.arange(reading.vocab_sizes[feature]), ids()[feature])

        return SeenIds(encoding, of_feature)

    @property
    def types_matter(self) -> bool:
        return self.encoding.rule != "plain" and not self.encoding.encoded

    def mistyped_feature(self, detected: Detected, rows: RawRows, is_vouched: bool) -> int | None:
        """The first whose values seem to have had another type in training."""
        rule = self.encoding.rule
        if not self.types_matter or (rule == "v1_text" and detected.is_text):
            return None
        # After training on a typed format, numbers in text pass only if it has seen them.
        doubts_text = self.is_format_known and rule == "v1" and not is_vouched
        for feature, tokens in enumerate(rows.slice(0, SAMPLED_ROWS).tokens_by_feature()):
            is_doubted = doubts_text and feature in detected.spelled_numbers
            if self._is_mistyped(feature, tokens, is_doubted):
                return feature
        return None

    def _is_mistyped(self, feature: int, tokens: np.ndarray, is_doubted: bool) -> bool:
        # One unseen token can meet another's row by chance.
        can_judge = len(tokens) >= _TOKENS_TO_JUDGE and (tokens != tokens[0]).any()
        known = self._known(feature) if can_judge or is_doubted else None
        if known is None or not len(tokens):
            return is_doubted
        own = known[self._ids(feature, tokens)]
        if is_doubted and own.mean() < 0.9:
            return True
        return any(
            _is_better_known(other, known[self._ids(feature, other)], tokens, own, known)
            for other in _other_readings(tokens)
        )

    def _known(self, feature: int) -> np.ndarray | None:
        """The ids that only a token from training is likely to have."""
        if self.encoding.vocabulary:
            return (
                np.arange(self.encoding.vocab_sizes[feature]) >= self.encoding.vocabulary.first_id
            )
        seen = self.of_feature(feature)
        return seen if seen is not None and seen.mean() < 0.5 else None

    def _ids(self, feature: int, tokens: np.ndarray) -> np.ndarray:
        rows = RawRows.empty(1, 0, self.encoding.num_sparse, 0)
        rows.lengths[:] = 0
        rows.lengths[0, feature] = len(tokens)
        return _ids_in_any_bags(self.encoding, replace(rows, tokens=tokens))


def _ids_in_any_bags(encoding: Encoding, rows: RawRows) -> np.ndarray:
    return replace(encoding, bag_sizes=None, expansion=None).ids_of(rows)


def _is_better_known(
    other: np.ndarray, is_seen: np.ndarray, tokens: np.ndarray, own: np.ndarray, known: np.ndarray
) -> bool:
    """Whether training has seen another reading of the tokens, and not theirs, beyond chance."""
    differs = other != tokens
    if differs.sum() < _TOKENS_TO_JUDGE or own[differs].mean() >= 0.5:
        return False
    distinct, share = len(np.unique(tokens[differs])), is_seen[differs].mean()
    if min(np.ptp(each[differs]) for each in (tokens, other)) > 10 * distinct:
        return bool(share > own[differs].mean() + 0.4)
    # Up to ten new values of a counter, such as a day, can all read as old ones: 22 is 0x16.
    return bool(share >= 0.9 and (distinct > 10 or 2 * distinct >= known.sum()))


def _other_readings(tokens: np.ndarray) -> list[np.ndarray]:
    """The tokens, had numbers been stored as text, or text as numbers."""
    distinct, places = np.unique(tokens, return_inverse=True)
    digits = [f"{token:x}" for token in distinct.tolist()]
    readings = []
    if all(map(str.isdecimal, digits)):
        readings.append(np.array(list(map(int, digits))))
    readings.append(to_tokens(pa.array(distinct), False, "v1_text"))
    for spellings in _BOOLEANS:
        words = to_tokens(pa.array(spellings, pa.binary()), False, "v1")
        if distinct[-1] <= 1:
            readings.append(words[distinct])
        elif np.isin(distinct, words).all():
            readings.append((distinct == words[1]).astype(np.int64))
    return [reading[places] for reading in readings]
