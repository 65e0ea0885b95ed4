"""A table row for each token that is frequent enough."""

import functools
import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors.numpy

from ranking.core.errors import DataError
from ranking.core.kernels.jit import kernel
from ranking.data.rows import MISSING

VOCABULARY_FILE = "_vocabulary.safetensors"
MISSING_ID = 0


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
        return replace(self, tokens=self.tokens[start:], offsets=self.offsets[num_sparse:] - start)

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        digest = hashlib.sha256(self.offsets.data)
        digest.update(self.tokens.data)
        identity = {"min_count": self.min_count, "tokens": digest.hexdigest()[:16]}
        return identity | ({"missing_as_unseen": True} if self.missing_as_unseen else {})

    def look_up(self, tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        known, offsets = self.tokens.view(), self.offsets.view()
        known.flags.writeable = offsets.flags.writeable = False  # as on Ray: one compilation
        return np.asarray(_look_up(known, offsets, tokens, lengths, self.first_id))

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save({"tokens": self.tokens, "offsets": self.offsets})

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
            )
            if identity.items() <= vocabulary.identity.items():
                return vocabulary
        raise DataError(f"{VOCABULARY_FILE} is damaged.\nRestore it, or prepare the data again.")


@kernel()
def _look_up(
    known: np.ndarray, offsets: np.ndarray, tokens: np.ndarray, lengths: np.ndarray, first_row: int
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
                    ids[position] = first_row + low - first
                else:
                    ids[position] = first_row - 1
                position += 1
    return ids
