"""The parts of a source that lots pick out, read in place and in the order of the files."""

import hashlib
from functools import partial, reduce

import numpy as np

from ranking.core.errors import ConfigError
from ranking.core.features import offsets_of
from ranking.core.system.storage import Location
from ranking.core.system.threads import tasks_in_threads
from ranking.data.rows import RawRows, Source
from ranking.data.scan.file_index import FileIndex, Findings
from ranking.data.scan.scan import Scan
from ranking.data.scan.statistics import Statistics
from ranking.data.sources import Thinned
from ranking.data.splits.lots import EVAL, TEST, TRAIN, Lots
from ranking.data.tasks import Cluster, cut

_MARKS_AT_ONCE = 2048
_BLOCK_ROWS, _TASK_ROWS = 16_384, 262_144
_CLUSTER_ROWS = 10_000_000  # fewer are read here in about the time that joining a cluster takes


class Drawn(Thinned):
    def __init__(self, source: Source, lots: Lots, part: int, kept: np.ndarray) -> None:
        """`kept` [2, marks] is the part's non-clicks and clicks before each mark of the source."""
        super().__init__(source, kept.sum(axis=0), kept[1])
        self._lots, self._part = lots, part

    def _thin(self, rows: RawRows, non_clicks: int, clicks: int) -> RawRows:
        keep = np.empty(len(rows), bool)
        for label, before in enumerate((non_clicks, clicks)):
            places = np.flatnonzero((rows.label > 0) == label)
            keep[places] = self._lots.parts(label, before, before + len(places)) == self._part
        return rows.select(keep)


def draw_parts(source: Source, lots: Lots) -> list[Source]:
    """The training, evaluation and test rows. Any of them may be none."""
    rows, clicks = source.click_marks()
    kept = np.zeros((3, 2, len(rows)), np.int64)
    for label, marks in enumerate((rows - clicks, clicks)):
        for first in range(0, len(marks) - 1, _MARKS_AT_ONCE):
            some = marks[first : first + _MARKS_AT_ONCE + 1]
            parts = lots.parts(label, int(some[0]), int(some[-1]))
            for part, own in enumerate(kept[:, label, first : first + len(some)]):
                own[:] = own[0] + offsets_of(parts == part)[some - some[0]]
    return [Drawn(source, lots, part, kept[part]) for part in (TRAIN, EVAL, TEST)]


def training_statistics(
    train: Source, drawn_by: str, scan: Scan, cache: Location, cluster: Cluster | None
) -> Statistics:
    """Of the training rows alone, which takes a pass through them the first time."""
    whole, encoded = scan.statistics, scan.detected.encoded
    # The digest is blind to the ways in which a value can be missing.
    gaps = [np.ravel(each).tolist() for each in (whole.tokens, whole.dense_minus_ones)]
    identity = repr((whole.digest, whole.rows, gaps, encoded, drawn_by, train.rows))
    entry = cache / f"drawn-{hashlib.sha256(identity.encode()).hexdigest()[:32]}.npz"
    if entry.exists() and (index := FileIndex.read(entry)):
        return index.statistics

    run = cluster.run if cluster and train.rows >= _CLUSTER_ROWS else tasks_in_threads
    parts = run(partial(_summarize, train, encoded), train.grain.cut(train.rows, _TASK_ROWS))
    statistics = reduce(Statistics.then, parts)
    nothing = np.empty(0, np.int64)
    try:
        entry.write_bytes(FileIndex(statistics, Findings(), nothing, nothing).to_bytes())
    except OSError as error:
        raise ConfigError(
            f"cannot write to {cache}: {error}.\nSet data.cache_dir to a writable folder with room."
        ) from None
    return statistics


def _summarize(source: Source, encoded: bool, rows: range) -> Statistics:
    blocks = (source.read(block.start, block.stop) for block in cut(rows, _BLOCK_ROWS))
    return reduce(Statistics.then, (Statistics.of(block, encoded) for block in blocks))
