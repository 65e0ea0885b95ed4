"""What the first rows of a file look like, whatever its format.

Training settles how values are read. A profile shows that rows are of another kind altogether,
whose predictions would seem sound and mean nothing, and what a user who vouches for them can mean.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ranking.data.rows import RawRows

JUDGED_ROWS = 1024
ENOUGH, ENOUGH_COUNTS = 16, 4  # to judge by
_INVERSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "log1p": np.expm1,
    "log_plus_3": np.exp,
    "signed_log": lambda values: np.expm1(np.abs(values)),
}
# Up to this logarithm, float32 still shows whether it is that of a whole number.
_LARGEST_LOG, _ROUNDING = 7, 2e-3


@dataclass(frozen=True)
class ValueProfile:
    # Sparse features by their tokens: many like Criteo's, many whole numbers, any of those, none.
    hex_features: tuple[int, ...] = ()
    many_number_features: tuple[int, ...] = ()
    number_features: tuple[int, ...] = ()
    word_features: tuple[int, ...] = ()
    are_all_hex: bool = False  # of any length
    are_mostly_hex: bool = False  # of eight digits
    are_hashes: bool = False  # whole numbers of nine or ten digits, as the values of those are
    # Dense features that hold whole numbers, and for each transform, those that hold it of such.
    count_features: tuple[int, ...] = ()
    transformed: dict[str, list[int]] = field(default_factory=dict)

    @staticmethod
    def of(rows: RawRows) -> "ValueProfile":
        rows = rows.slice(0, JUDGED_ROWS)
        cells = rows.tokens_by_feature()
        features = list(map(np.unique, cells))
        tokens = np.concatenate(features)
        are_long = (tokens >= 16**8) & (tokens < 16**10)
        fractions = [_fractions(values) for values in rows.dense.T]
        return ValueProfile(
            hex_features=positions_where(len(own) >= ENOUGH and _are_hex(own) for own in features),
            many_number_features=positions_where(map(_are_numbers, features)),
            number_features=positions_where(map(_are_numbers, cells)),
            word_features=positions_where(
                len(own) > 0 and has_letter(own).all() for own in features
            ),
            are_all_hex=bool(len(tokens)) and all(map(_can_be_hex, filter(len, features))),
            are_mostly_hex=bool(len(tokens)) and _are_hex(tokens),
            are_hashes=bool(2 * are_long.sum() > len(tokens) and not has_letter(tokens).any()),
            count_features=positions_where(len(own) == 0 for own in fractions),
            transformed={
                name: list(positions_where(_are_of_counts(own, inverse) for own in fractions))
                for name, inverse in _INVERSES.items()
            },
        )

    @staticmethod
    def from_description(fields: dict[str, Any]) -> "ValueProfile":
        return ValueProfile(**with_tuples(fields))


def with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    """A dataclass's fields, from JSON."""
    return {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}


def has_letter(tokens: np.ndarray) -> np.ndarray:
    """Among its hex digits. So has nearly every hash of other text."""
    return np.asarray(tokens >> 3 & (tokens >> 2 | tokens >> 1) & 0x1111_1111_1111_1111 != 0)


def _are_hex(tokens: np.ndarray) -> bool:
    are_long = (tokens >= 2**20) & (tokens < 2**32)  # eight digits, but for leading zeros
    return bool(2 * np.count_nonzero(are_long & has_letter(tokens)) >= len(tokens))


def _can_be_hex(tokens: np.ndarray) -> bool:
    """Seven in eight hashes of other text are too large."""
    return bool(has_letter(tokens).any() and np.mean(tokens < 16**15) > 0.8)


def _are_numbers(tokens: np.ndarray) -> bool:
    return len(tokens) >= ENOUGH and not has_letter(tokens).any()


def _fractions(values: np.ndarray) -> np.ndarray:
    values = values[np.isfinite(values)].astype(np.float64)
    return np.unique(values[values != np.floor(values)])


def _are_of_counts(fractions: np.ndarray, inverse: Callable[[np.ndarray], np.ndarray]) -> bool:
    values = inverse(fractions[np.abs(fractions) < _LARGEST_LOG])
    is_near = np.abs(values - np.round(values)) < _ROUNDING
    return bool(is_near.all() and np.count_nonzero(np.unique(np.round(values))) >= ENOUGH_COUNTS)


def positions_where(conditions: Iterable[object]) -> tuple[int, ...]:
    return tuple(at for at, holds in enumerate(conditions) if holds)
