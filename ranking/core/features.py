"""The shape of a model's input."""

from dataclasses import dataclass, field

import numpy as np

# MLPerf DLRM-DCNv2's table and bag sizes.
# fmt: off
MLPERF_VOCAB_SIZES = (
    40000000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 40000000, 3067956, 405282, 10,
    2209, 11938, 155, 4, 976, 14, 40000000, 40000000, 40000000, 590152, 12973, 108, 36,
)
MLPERF_BAG_SIZES = (
    3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1,
)
# fmt: on


@dataclass(frozen=True)
class Features:
    num_dense: int
    vocab_sizes: tuple[int, ...]
    bag_sizes: tuple[int, ...] | None  # None: bags vary in length
    names: tuple[str, ...] = field(default=(), compare=False)  # of the sparse columns, if known
    is_shared: bool = False  # every feature's ids are then rows of one table, table 0

    @property
    def num_sparse(self) -> int:
        return len(self.vocab_sizes)

    @property
    def table_sizes(self) -> tuple[int, ...]:
        """The rows of each table, by its number in a checkpoint."""
        return self.vocab_sizes[:1] if self.is_shared else self.vocab_sizes

    def readers_of(self, table: int) -> range:
        """The features whose ids are rows of that table."""
        return range(self.num_sparse) if self.is_shared else range(table, table + 1)

    @property
    def num_vectors(self) -> int:
        """One for each sparse feature, and one for the dense features together."""
        return self.num_sparse + 1 if self.num_dense else self.num_sparse

    def used_columns(self, widths: int | tuple[int, ...]) -> list[int]:
        """The columns with values, where the vectors lie side by side, padded to the widest."""
        widths = per_feature(widths, self.num_sparse)
        if self.num_dense:
            widths = (max(widths), *widths)
        widest = max(widths)
        return [n * widest + column for n, own in enumerate(widths) for column in range(own)]


def per_feature(sizes: int | tuple[int, ...], count: int) -> tuple[int, ...]:
    return (sizes,) * count if isinstance(sizes, int) else sizes


def offsets_of(lengths: np.ndarray | tuple[int, ...]) -> np.ndarray:
    """Where each of N consecutive runs starts, and where the last one ends: [N] -> [N + 1]."""
    flat = np.ravel(lengths)
    offsets = np.zeros(len(flat) + 1, np.int64)
    np.cumsum(flat, dtype=np.int64, out=offsets[1:])
    return offsets


def feature_of_each(lengths: np.ndarray) -> np.ndarray:
    """The feature of each value, where bags of these lengths [N, F] lie end to end."""
    rows, features = lengths.shape
    return np.repeat(np.tile(np.arange(features, dtype=np.int32), rows), lengths.ravel())


def runs_of(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The positions in runs of these starts and lengths, end to end: [N], [N] -> [sum]."""
    offsets = offsets_of(lengths)
    return np.asarray(np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1]))
