"""The rules of `data.split=random` and `bars`, which say what part each row falls to.

Both draw within each class. A row is then known by its label and its place among the rows of that
label, so the scan's counts of clicks number each part's rows, and none has to be read for that.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ranking.core.kernels.hashing import key_of, permuted

TRAIN, EVAL, TEST = range(3)
_FOLDS = 10


class Lots(Protocol):
    def parts(self, label: int, start: int, stop: int) -> np.ndarray:
        """uint8: TRAIN, EVAL or TEST for each of these places among the rows with that label."""


@dataclass(frozen=True)
class RandomLots:
    """In a random order of each class, the test rows come first, and then the evaluation rows."""

    seed: int
    class_rows: tuple[int, int]
    eval_rows: int
    test_rows: int

    def parts(self, label: int, start: int, stop: int) -> np.ndarray:
        places = permuted(key_of(self.seed, "split", label), self.class_rows[label], start, stop)
        is_held_out = places < self._share(label, self.test_rows + self.eval_rows)
        return is_held_out.astype(np.uint8) + (places < self._share(label, self.test_rows))

    def _share(self, label: int, rows: int) -> int:
        """That class's, of so many rows."""
        total = sum(self.class_rows)
        clicks = (rows * self.class_rows[1] + total // 2) // total
        return clicks if label else rows - clicks


class BarsLots:
    """Ten stratified folds as scikit-learn 0.19 draws them. The first two are held out."""

    def __init__(self, seed: int, class_rows: tuple[int, int]) -> None:
        # Two bits a row, as every reading task is sent them.
        self._bits = [_first_folds(seed, rows) for rows in class_rows]

    def parts(self, label: int, start: int, stop: int) -> np.ndarray:
        bits = np.unpackbits(self._bits[label][:, start // 8 : -(-stop // 8)], axis=1)
        is_test, is_eval = bits[:, start % 8 : start % 8 + stop - start]
        return np.asarray(TEST * is_test + EVAL * is_eval)


def _first_folds(seed: int, rows: int) -> np.ndarray:
    """Packed bits [2, rows]: whether each row is in fold 0, and in fold 1."""
    order = np.arange(rows, dtype=np.int32)
    np.random.RandomState(seed).shuffle(order)  # whose stream NumPy keeps fixed
    bits = []
    for fold in np.array_split(order, _FOLDS)[:2]:
        is_in_fold = np.zeros(rows, bool)
        is_in_fold[fold] = True
        bits.append(np.packbits(is_in_fold))
    return np.stack(bits)
