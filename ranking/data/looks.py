"""What the first rows of a file look like, whatever its format.

Training settles how values are read, and looks never change that. They only show that rows are of
another kind altogether, whose predictions would seem sound and mean nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ranking.data.rows import RawRows

_ROWS = 1024
_TOKENS_TO_JUDGE, _VALUES_TO_JUDGE = 16, 4  # distinct ones
_INVERSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "log1p": np.expm1,
    "log_plus_3": np.exp,
    "signed_log": lambda values: np.expm1(np.abs(values)),
}
# Up to this logarithm, float32 still shows whether it is that of a whole number.
_LARGEST_LOG, _ROUNDING = 7, 2e-3


@dataclass(frozen=True)
class Looks:
    hex_features: tuple[int, ...] = ()  # whose tokens are like Criteo's
    decimal_features: tuple[int, ...] = ()  # whose tokens are whole numbers
    are_all_hex: bool = False
    are_mostly_hex: bool = False
    are_hashes: bool = False  # whole numbers of nine or ten digits, as hex tokens' values are
    has_fractions: bool = False  # among the dense values
    transformed_by: tuple[str, ...] = ()  # would have made those of whole numbers

    @staticmethod
    def of(rows: RawRows) -> "Looks":
        rows = rows.slice(0, _ROWS)
        features = [np.unique(tokens) for tokens in rows.tokens_by_feature()]
        judged = [at for at, own in enumerate(features) if len(own) >= _TOKENS_TO_JUDGE]
        tokens = np.concatenate(features)
        are_long = (tokens >= 16**8) & (tokens < 16**10)
        dense = rows.dense[np.isfinite(rows.dense)].astype(np.float64)
        fractions = np.unique(dense[dense != np.floor(dense)])
        small = fractions[np.abs(fractions) < _LARGEST_LOG]
        return Looks(
            hex_features=tuple(at for at in judged if _are_hex(features[at])),
            decimal_features=tuple(at for at in judged if not _has_letter(features[at]).any()),
            are_all_hex=bool(len(tokens)) and all(map(_are_hex, features)),
            are_mostly_hex=bool(len(tokens)) and _are_hex(tokens),
            are_hashes=bool(2 * are_long.sum() > len(tokens) and not _has_letter(tokens).any()),
            has_fractions=bool(len(fractions)),
            transformed_by=tuple(
                n for n, inverse in _INVERSES.items() if _are_whole(inverse(small))
            ),
        )

    @staticmethod
    def from_description(fields: dict[str, Any]) -> "Looks":
        return Looks(**with_tuples(fields))


def with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    """A dataclass's fields, from JSON."""
    return {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}


def _has_letter(tokens: np.ndarray) -> np.ndarray:
    """Among its hex digits. So has nearly every hash of other text."""
    return np.asarray(tokens >> 3 & (tokens >> 2 | tokens >> 1) & 0x1111_1111_1111_1111 != 0)


def _are_hex(tokens: np.ndarray) -> bool:
    are_long = (tokens >= 2**20) & (tokens < 2**32)  # eight digits, but for leading zeros
    return bool(2 * np.count_nonzero(are_long & _has_letter(tokens)) >= len(tokens))


def _are_whole(values: np.ndarray) -> bool:
    is_near = np.abs(values - np.round(values)) < _ROUNDING
    return len(values) >= _VALUES_TO_JUDGE and bool(is_near.all() and np.round(values).any())
