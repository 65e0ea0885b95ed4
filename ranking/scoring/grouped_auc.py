"""The exact AUC of each of any number of groups of rows, by a merge sort on disk."""

import tempfile
from collections.abc import Iterator
from typing import IO

import numpy as np

from ranking.core.errors import RankingError
from ranking.core.kernels.jit import kernel

_HELD_ROWS = 1 << 19
_LEAST_READ_ROWS = 256
_ROW = np.dtype([("group", "i8"), ("score", "f4"), ("clicks", "f8"), ("others", "f8")])


class GroupedAuc:
    def __init__(self) -> None:
        self._held, self._held_rows = [np.empty(0, _ROW)], 0
        self._file: IO[bytes] | None = None
        self._runs: list[range] = []  # the file's rows, each run sorted

    def add(
        self, groups: np.ndarray, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> None:
        """Each is [N]. A group is any int64."""
        columns = (groups, scores, weights * labels, weights * (1 - labels))
        self._held.append(np.asarray(np.rec.fromarrays(columns, _ROW)).view(_ROW))
        self._held_rows += len(groups)
        if self._held_rows >= _HELD_ROWS:
            self._spill()

    def results(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Some groups at a time, their weights, and their AUCs, which are NaN for one label.

        Groups without weight are left out. A tie counts as half.
        """
        groups, sums = np.zeros(1, np.int64), np.zeros((1, 3))
        for rows in self._in_order():
            columns = (np.ascontiguousarray(rows[name]) for name in ("group", "clicks", "others"))
            groups, sums = _group_sums(*columns, groups[-1], sums[-1])
            yield _aucs(groups[:-1], sums[:-1])  # the last may go on
        yield _aucs(groups[-1:], sums[-1:])

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _spill(self) -> None:
        rows, first = _sorted(self._held), self._runs[-1].stop if self._runs else 0
        try:
            # It has no name, so not even a kill leaves it behind.
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            rows.tofile(self._file)
        except OSError as error:
            raise RankingError(
                f"cannot sort the rows in {tempfile.gettempdir()}: {error}.\nSet TMPDIR to a "
                f"folder with room for {_ROW.itemsize} bytes a row, for each named column."
            ) from None
        self._runs.append(range(first, first + len(rows)))
        self._held, self._held_rows = [rows[:0].copy()], 0

    def _in_order(self) -> Iterator[np.ndarray]:
        """Each group's score comes once, as equal ones are taken from all the runs together."""
        if self._file is None:
            yield _sorted(self._held)
            return
        self._spill()
        unread, size = list(self._runs), max(_LEAST_READ_ROWS, _HELD_ROWS // len(self._runs))
        heads = [np.empty(0, _ROW) for _ in unread]
        while any(unread):
            for at, run in enumerate(unread):
                if run and len(heads[at]) <= size // 2:
                    self._file.seek(run.start * _ROW.itemsize)
                    more = np.fromfile(self._file, _ROW, len(run[:size]))
                    heads[at], unread[at] = np.concatenate([heads[at], more]), run[size:]
            # All that is unread comes after this.
            ends = [head[-1].item()[:2] for head, run in zip(heads, unread, strict=True) if run]
            counts = [_up_to(head, *min(ends)) if ends else len(head) for head in heads]
            yield _sorted([head[:count] for head, count in zip(heads, counts, strict=True)])
            heads = [head[count:] for head, count in zip(heads, counts, strict=True)]


def _up_to(rows: np.ndarray, group: int, score: float) -> int:
    first, stop = (np.searchsorted(rows["group"], group, side) for side in ("left", "right"))
    return int(first + np.searchsorted(rows["score"][first:stop], score, "right"))


def _sorted(parts: list[np.ndarray]) -> np.ndarray:
    """By group and then by score, with the weights of equal rows summed."""
    rows = np.concatenate(parts)
    rows = rows.take(np.lexsort((rows["score"], rows["group"])))
    is_new = np.ones(len(rows), bool)
    is_new[1:] = (rows["group"][1:] != rows["group"][:-1]) | (
        rows["score"][1:] != rows["score"][:-1]
    )
    firsts = np.flatnonzero(is_new)
    summed = rows.take(firsts)
    for name in ("clicks", "others"):
        summed[name] = np.add.reduceat(rows[name], firsts)
    return summed


@kernel()
def _group_sums(
    groups: np.ndarray, clicks: np.ndarray, others: np.ndarray, last: int, last_sums: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From the `last` group on: each one's pairs in order, clicks and non-clicks, by weight."""
    found, sums, at = np.empty(len(groups) + 1, np.int64), np.zeros((len(groups) + 1, 3)), 0
    found[0], sums[0, 0], sums[0, 1], sums[0, 2] = last, last_sums[0], last_sums[1], last_sums[2]
    for row in range(len(groups)):
        at += groups[row] != found[at]
        found[at] = groups[row]
        sums[at, 0] += clicks[row] * (sums[at, 2] + others[row] / 2)
        sums[at, 1] += clicks[row]
        sums[at, 2] += others[row]
    return found[: at + 1], sums[: at + 1]


def _aucs(groups: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    has_weight = sums.any(axis=1)
    pairs, clicks, others = sums[has_weight].T
    with np.errstate(invalid="ignore"):
        return groups[has_weight], clicks + others, np.minimum(1, pairs / (clicks * others))
