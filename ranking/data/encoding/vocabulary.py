"""A table row for each token that is frequent enough."""

import functools
import hashlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy

from ranking.core.errors import DataError
from ranking.core.kernels.jit import kernel
from ranking.data.rows import MISSING

VOCABULARY_FILE = "_vocabulary.safetensors"
MISSING_ID, UNSEEN_ID, FIRST_ID = range(3)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Feature f's tokens, in rising order, are `tokens[offsets[f] : offsets[f + 1]]`."""

    min_count: int
    tokens: np.ndarray
    offsets: np.ndarray

    @property
    def table_sizes(self) -> tuple[int, ...]:
        return tuple((FIRST_ID + np.diff(self.offsets)).tolist())

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        digest = hashlib.sha256(self.offsets.data)
        digest.update(self.tokens.data)
        return {"min_count": self.min_count, "tokens": digest.hexdigest()[:16]}

    def look_up(self, tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        known, offsets = self.tokens.view(), self.offsets.view()
        known.flags.writeable = offsets.flags.writeable = False  # as on Ray: one compilation
        return np.asarray(_look_up(known, offsets, tokens, lengths))

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save({"tokens": self.tokens, "offsets": self.offsets})

    @staticmethod
    def from_bytes(content: bytes, identity: dict[str, Any]) -> "Vocabulary":
        """Checks it against as much of its identity as is given."""
        with suppress(KeyError, safetensors.SafetensorError):
            arrays = safetensors.numpy.load(content)
            vocabulary = Vocabulary(identity["min_count"], arrays["tokens"], arrays["offsets"])
            if identity.items() <= vocabulary.identity.items():
                return vocabulary
        raise DataError(f"{VOCABULARY_FILE} is damaged.\nRestore it, or prepare the data again.")


@kernel()
def _look_up(
    known: np.ndarray, offsets: np.ndarray, tokens: np.ndarray, lengths: np.ndarray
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
                    ids[position] = FIRST_ID + low - first
                else:
                    ids[position] = UNSEEN_ID
                position += 1
    return ids
