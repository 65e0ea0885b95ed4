"""A table row for each token that is frequent enough."""

import functools
import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors.numpy

from ranking.core.errors import DataError
from ranking.core.features import feature_of_each
from ranking.core.kernels.jit import kernel
from ranking.data.rows import MISSING

VOCABULARY_FILE = "_vocabulary.safetensors"
MISSING_ID = 0
_IN_ORDER = np.empty(0, np.int32)


def first_id(missing_as_unseen: bool) -> int:
    """Of a known token. The row before it is for rare and unseen ones."""
    return 1 if missing_as_unseen else 2


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Feature f's tokens, in rising order, are `tokens[offsets[f] : offsets[f + 1]]`.

    With `missing_as_unseen`, the dense features follow the sparse ones. Their tokens are buckets.
    """

    min_count: int
    tokens: np.ndarray
    offsets: np.ndarray
    missing_as_unseen: bool = False
    # Once tokens have been added: each one's place among its feature's rows, else its order.
    places: np.ndarray | None = None

    @property
    def first_id(self) -> int:
        return first_id(self.missing_as_unseen)

    @property
    def table_sizes(self) -> tuple[int, ...]:
        return tuple((self.first_id + np.diff(self.offsets)).tolist())

    def of_buckets(self, num_sparse: int) -> "Vocabulary | None":
        """The dense features' part, if it has one."""
        if not self.missing_as_unseen:
            return None
        start = self.offsets[num_sparse]
        return replace(
            self,
            tokens=self.tokens[start:],
            offsets=self.offsets[num_sparse:] - start,
            places=None if self.places is None else self.places[start:],
        )

    def has(self, features: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """Whether it knows each token, of each one's feature: [N], [N] -> bool [N]."""
        order, is_known = np.argsort(features, kind="stable"), np.empty(len(tokens), bool)
        lengths = np.bincount(features, minlength=len(self.offsets) - 1).astype(np.int32)
        is_known[order] = self.look_up(tokens[order], lengths[None]) >= self.first_id
        return is_known

    def followed_by(self, new: "Vocabulary") -> "Vocabulary":
        """Every known token keeps its row, and the `new` ones get the next."""
        if not len(new.tokens):
            return replace(self, min_count=new.min_count)
        counts, added = np.diff(self.offsets), np.diff(new.offsets)
        features = np.r_[feature_of_each(counts[None]), feature_of_each(added[None])]
        places = np.r_[self._places(), new._places() + np.repeat(counts, added)].astype(np.int32)
        tokens = np.r_[self.tokens, new.tokens]
        order = np.lexsort((tokens, features))
        offsets = self.offsets + new.offsets
        return replace(new, tokens=tokens[order], offsets=offsets, places=places[order])

    def _places(self) -> np.ndarray:
        if self.places is not None:
            return self.places
        return np.arange(len(self.tokens)) - np.repeat(self.offsets[:-1], np.diff(self.offsets))

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        digest = hashlib.sha256(self.offsets.data)
        digest.update(self.tokens.data)
        if self.places is not None:
            digest.update(self.places.data)
        identity = {"min_count": self.min_count, "tokens": digest.hexdigest()[:16]}
        return identity | ({"missing_as_unseen": True} if self.missing_as_unseen else {})

    def look_up(self, tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        return np.asarray(_look_up(*self._read_only, tokens, lengths, self.first_id))

    @property
    def _read_only(self) -> list[np.ndarray]:
        """As they are on Ray, so that there is one compilation."""
        places = _IN_ORDER if self.places is None else self.places
        views = [array.view() for array in (self.tokens, self.offsets, places)]
        for view in views:
            view.flags.writeable = False
        return views

    def arrays(self) -> dict[str, np.ndarray]:
        """As files store them."""
        arrays = {"tokens": self.tokens, "offsets": self.offsets}
        return arrays if self.places is None else arrays | {"places": self.places}

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(self.arrays())

    @staticmethod
    def from_bytes(content: bytes, identity: dict[str, Any]) -> "Vocabulary":
        """Checks it against as much of its identity as is given."""
        with suppress(KeyError, safetensors.SafetensorError):
            arrays = safetensors.numpy.load(content)
            vocabulary = Vocabulary(
                identity["min_count"],
                arrays["tokens"],
                arrays["offsets"],
                identity.get("missing_as_unseen", False),
                arrays.get("places"),
            )
            if identity.items() <= vocabulary.identity.items():
                return vocabulary
        raise DataError(f"{VOCABULARY_FILE} is damaged.\nRestore it, or prepare the data again.")


@kernel()
def _look_up(
    known: np.ndarray,
    offsets: np.ndarray,
    places: np.ndarray,
    tokens: np.ndarray,
    lengths: np.ndarray,
    first_row: int,
) -> np.ndarray:
    ids = np.empty(len(tokens), np.int32)
    position = 0
    for row in range(lengths.shape[0]):
        for feature in range(lengths.shape[1]):
            first, end = offsets[feature], offsets[feature + 1]
            for _ in range(lengths[row, feature]):
                token, low, high = tokens[position], first, end
                while low < high:
                    middle = (low + high) >> 1
                    low, high = (middle + 1, high) if known[middle] < token else (low, middle)
                if token == MISSING:
                    ids[position] = MISSING_ID
                elif low < end and known[low] == token:
                    ids[position] = first_row + (places[low] if len(places) else low - first)
                else:
                    ids[position] = first_row - 1
                position += 1
    return ids
