"""The evaluation rows' scores, as a run keeps them for its report and for comparisons."""

import math
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from ranking.core.errors import DataError
from ranking.core.system.storage import Location

SCORES_FILE = "scores.safetensors"
_MOST_ROWS = 5_000_000


@dataclass(frozen=True)
class Scores:
    """By rising row number. Of more than five million rows, every k-th is kept."""

    row: np.ndarray  # int64 [N]
    label: np.ndarray  # float32 [N], as are the others
    weight: np.ndarray
    logit: np.ndarray

    @staticmethod
    def stride(rows: int) -> int:
        return math.ceil(rows / _MOST_ROWS)

    @staticmethod
    def of(table: np.ndarray) -> "Scores":
        """From rows of (row, label, weight, logit), in any order."""
        row, *others = table[np.argsort(table[:, 0])].T
        return Scores(row.astype(np.int64), *(column.astype(np.float32) for column in others))

    @staticmethod
    def read(run_dir: Location) -> "Scores | None":
        file = run_dir / SCORES_FILE
        if not file.exists():
            return None
        try:
            return Scores(**safetensors.numpy.load(file.read_bytes()))
        except (SafetensorError, TypeError):
            raise DataError(
                f"{file} is damaged.\nTo write it again, repeat the run's command with resume=true."
            ) from None

    def write(self, run_dir: Location) -> None:
        (run_dir / SCORES_FILE).write_bytes(safetensors.numpy.save(vars(self)))
