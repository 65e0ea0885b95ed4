"""Metrics by segment and within groups, from each row's logit and its text in some columns."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranking.core.errors import ConfigError
from ranking.core.kernels.hashing import draw
from ranking.core.kernels.jit import kernel
from ranking.core.limits import MAX_SEGMENTS
from ranking.core.metrics import TERMS, metrics_of, row_terms
from ranking.data.formats.arrow_cells import text_buffers
from ranking.data.natural_order import natural_key
from ranking.data.scan.column_values import Cells
from ranking.scoring.grouped_auc import GroupedAuc

_SORTED_BY = 100  # characters, as Python makes no number of thousands of digits


def segment_values(names: Sequence[str], batches: Iterable[Cells]) -> dict[str, pa.Array]:
    """Each column's distinct texts. It stops at the first that has too many."""
    found = dict.fromkeys(names, pa.array([], pa.string()))
    for cells in batches:
        for name, values in zip(names, cells, strict=True):
            found[name] = pa.concat_arrays([found[name], values]).unique()
            if len(found[name]) > MAX_SEGMENTS:
                raise ConfigError(
                    f"by: the column {name} has more values than the limit of {MAX_SEGMENTS:,}.\n"
                    f"Name a coarser one, or get the mean AUC within its values with group={name}."
                )
    return found


class Breakdown:
    """Its memory follows the number of segments, and neither the rows nor the groups."""

    def __init__(self, segments: dict[str, pa.Array], has_group: bool) -> None:
        self._values = segments
        self._sums = {name: np.zeros((len(values), TERMS)) for name, values in segments.items()}
        self._aucs = {name: GroupedAuc() for name in segments}
        self._group = GroupedAuc() if has_group else None
        self.rows_without_group = 0

    def add(self, scored: np.ndarray, cells: Cells) -> None:
        """`scored` is [N, 3]: logit, label and weight. The group's cells come last."""
        if not np.isfinite(scored).all():  # which the workers are about to report
            return
        columns = scored.astype(np.float64).T
        terms = row_terms(*columns)
        for (name, values), own in zip(self._values.items(), cells, strict=False):
            # A new value means that a file has changed, for which the command then stops.
            codes = pc.index_in(own, values).fill_null(0).to_numpy()
            self._sums[name] += np.column_stack([np.bincount(codes, t, len(values)) for t in terms])
            self._aucs[name].add(codes, *columns)
        if self._group:
            text, edges = text_buffers(cells[-1].cast(pa.binary()))
            self._group.add(_hashes(text, edges), *columns)
            self.rows_without_group += int(np.count_nonzero(np.diff(edges) == 0))

    def result(self) -> dict[str, Any]:
        """The keys that `evaluate`'s JSON gains."""
        segments = {name: self._segments(name) for name in self._values}
        return ({"segments": segments} if segments else {}) | self._group_auc()

    def close(self) -> None:
        for aucs in filter(None, (*self._aucs.values(), self._group)):
            aucs.close()

    def _segments(self, name: str) -> dict[str, Any]:
        texts, sums = self._values[name].to_pylist(), self._sums[name]
        aucs: dict[int, float] = {}
        for codes, _, some in self._aucs[name].results():
            is_defined = ~np.isnan(some)
            aucs.update(zip(codes[is_defined].tolist(), some[is_defined].tolist(), strict=True))
        order = sorted(range(len(texts)), key=lambda code: natural_key(texts[code][:_SORTED_BY]))
        return {texts[code]: metrics_of(sums[code], aucs.get(code)) for code in order}

    def _group_auc(self) -> dict[str, Any]:
        if self._group is None:
            return {}
        total, weight, groups, with_both = 0.0, 0.0, 0, 0
        for _, weights, aucs in self._group.results():
            is_defined = ~np.isnan(aucs)
            total += float((weights * aucs)[is_defined].sum())
            weight += float(weights[is_defined].sum())
            groups, with_both = groups + len(aucs), with_both + int(is_defined.sum())
        return {
            "group_auc": total / weight if with_both else None,
            "groups": groups,
            "groups_with_both_labels": with_both,
        }


@kernel()
def _hashes(text: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Of the bytes as they are: a token would take 007 for 7. With 64 bits, none are confused."""
    hashes = np.empty(len(edges) - 1, np.int64)
    for cell in range(len(hashes)):
        bits = np.int64(edges[cell + 1] - edges[cell])
        for at in range(edges[cell], edges[cell + 1]):
            bits = np.int64(draw(bits, np.int64(text[at]) << 32))
        hashes[cell] = bits
    return hashes
