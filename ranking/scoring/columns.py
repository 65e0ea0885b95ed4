"""The columns that `by`, `group` and `keep` name, beside the scores of their rows.

Workers never see them. This process reads them, and joins them with the scores in row order.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ranking.core.config.settings import Column
from ranking.core.errors import ConfigError, DataError, RankingError
from ranking.data.formats.columns.roles import listed, numbered_columns
from ranking.data.rows import MISSING
from ranking.data.scan.column_names import ColumnFinder, Place, named
from ranking.data.scan.column_values import Cells, as_text, column_values
from ranking.data.scan.indexed_file import IndexedFile
from ranking.data.tasks import cut
from ranking.scoring.inputs import ScoringInput
from ranking.scoring.run import TrainedRun

Asked = Sequence[tuple[str, Column]]  # columns, each with the key that names it

PREPARED_VALUES = (
    "the rows are prepared, so a feature's values are its ids or its transformed numbers. "
    "For the values as they were, give the raw rows as input."
)

_SYNTHETIC_ROWS_AT_ONCE = 16_384


@dataclass(frozen=True)
class InputColumns:
    run: TrainedRun
    rows: ScoringInput

    @property
    def finder(self) -> ColumnFinder:
        encoding = self.run.encoding
        numbered = numbered_columns(encoding.num_dense, encoding.num_sparse)
        return ColumnFinder(encoding.origin.columns or numbered, self.rows.is_prepared)

    @property
    def feature_names(self) -> tuple[str, ...]:
        if self.rows.whole is None:
            return self.finder.trained.feature_names
        return tuple(self.finder.feature_names(self.rows.whole.files[0]))

    def places(self, file: IndexedFile, asked: Asked) -> list[Place]:
        first = self.rows.whole.files[0] if self.rows.whole else file
        are_named = all(each.reader.detected.columns.is_named for each in (first, file))
        places = [self.finder.find(file, column, key) for key, column in asked]
        for (key, column), place in zip(asked, places, strict=True):
            name = self.finder.find(first, column, key).name if isinstance(column, int) else None
            if are_named and name not in (None, place.name):
                raise ConfigError(
                    f"{key}: column {column} is {name!r} in {first.file}, and {place.name!r} in "
                    f"{file.file}.\nGive its name."
                )
        return places

    def texts(self, asked: Asked) -> Iterator[Cells]:
        """A column that any file lacks is refused at once."""
        scan, source = self.rows.whole, self.rows.split.source
        if scan is None:
            batches = self._synthetic([self._synthetic_column(*each) for each in asked])
        else:
            places = {file.file: self.places(file, asked) for file in scan.files}
            batches = column_values(scan, source, lambda file: places[file.file])
        return (list(map(as_text, cells)) for cells in batches)

    def _synthetic_column(self, key: str, column: Column) -> int:
        names = self.finder.trained.names
        if isinstance(column, int) and column < len(names):
            return column
        if found := named([Place(name, at) for at, name in enumerate(names)], column):
            return names.index(found[0].name)
        raise ConfigError(
            f"{key}: synthetic rows have no column {column!r}.\nThey have: {listed(names)}."
        )

    def _synthetic(self, columns: Sequence[int]) -> Iterator[Cells]:
        source = self.rows.split.source
        for block in cut(range(source.rows), _SYNTHETIC_ROWS_AT_ONCE):
            rows = source.read(block.start, block.stop)
            stored = [rows.label, *rows.dense.T, *rows.tokens.reshape(len(rows), -1).T]
            yield [pa.array(stored[at], mask=stored[at] == MISSING) for at in columns]


class Beside:
    """Takes scores in row order, and hands them on in large pieces, with their rows' cells."""

    def __init__(
        self,
        streams: Sequence[Iterator[Cells]],
        handle: Callable[[np.ndarray, Cells], None],
        rows_at_once: int,
    ) -> None:
        self._streams, self._handle, self._rows_at_once = streams, handle, rows_at_once
        self._spare: list[list[Cells]] = [[] for _ in streams]
        self._pending: list[np.ndarray] = []
        self.rows = self._handed = 0

    def add(self, scores: np.ndarray) -> None:
        self._pending.append(scores)
        self.rows += len(scores)
        if self.rows - self._handed >= self._rows_at_once:
            self._flush()

    def finish(self, rows: int) -> None:
        if self.rows != rows:
            raise RankingError(f"only {self.rows:,} rows were scored, so nothing is written.")
        self._flush()

    def _flush(self) -> None:
        if count := self.rows - self._handed:
            cells = [values for at in range(len(self._streams)) for values in self._next(at, count)]
            self._handle(np.concatenate(self._pending), cells)
        self._pending, self._handed = [], self.rows

    def _next(self, stream: int, count: int) -> Cells:
        parts = self._spare[stream]
        while sum(len(cells[0]) for cells in parts) < count:
            if (more := next(self._streams[stream], None)) is None:
                raise DataError("the input has changed since it was scanned.\nRun again.")
            parts.append(more)
        joined = [pa.concat_arrays(column) for column in zip(*parts, strict=True)]
        self._spare[stream] = [[values[count:] for values in joined]]
        return [values[:count] for values in joined]
