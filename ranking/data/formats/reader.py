"""What the scan needs of a format."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa

from ranking.core.config.formats import FORMATS
from ranking.core.errors import DataError
from ranking.data.formats.cells import TokenRule
from ranking.data.formats.columns.roles import ColumnChoice, Columns
from ranking.data.formats.columns.tokens_or_ids import Appearance
from ranking.data.formats.feature_spec import FeatureSpec
from ranking.data.formats.records import NO_LIMIT, Decoded


class EmptyFileError(DataError):
    def __init__(self, file: object) -> None:
        super().__init__(
            f"{file}: the file is empty: it has no rows.\n"
            "Remove it, or add data.on_bad_rows=skip to pass over it."
        )

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return DataError, (str(self),)


@dataclass
class ColumnError(Exception):
    name: str
    cause: str  # it goes on from "the column NAME"


@dataclass(frozen=True)
class ReadSettings:
    """All that decides which rows a file gives. It is part of the scan cache's key."""

    columns: ColumnChoice
    format: str | None = None  # None: whichever the content shows
    encoded: bool | None = None  # None: as the content looks
    id_limits: tuple[int, ...] | None = None
    bag_sizes: tuple[int, ...] | None = None
    skip_bad_rows: bool = False
    needs_label: bool = True
    schema: tuple[FeatureSpec, ...] | None = None
    rule: TokenRule = "plain"
    bag_features: tuple[int, ...] = ()  # for which a missing value that is no list is an empty bag

    @property
    def limits(self) -> tuple[int, ...]:
        return self.id_limits or (NO_LIMIT,) * self.columns.num_sparse


@dataclass(frozen=True)
class Detected:
    format: str
    details: str  # for people: delimiter, header, compression
    columns: Columns
    encoded: bool
    appearance: Appearance | None  # None where the rows do not tell, or need not
    doubts: tuple[str, ...] = ()  # warnings that the file may be misread
    spelled_numbers: tuple[int, ...] = ()  # features of text that are numbers; only for version 1
    is_prepared: bool = False  # by its own mark, wherever it lies

    @property
    def is_text(self) -> bool:
        return self.format in FORMATS and FORMATS[self.format].is_text


@dataclass(frozen=True)
class Piece:
    """Whole records, from `start` to `stop` in the reader's own unit: bytes, or rows."""

    start: int
    stop: int
    data: Any


class Reader(Protocol):
    """One file. Readers travel to Ray tasks, so they hold no open handle."""

    @property
    def detected(self) -> Detected: ...

    def is_ready(self) -> bool:
        """Whether what `pieces` left in the cache is still there."""

    def pieces(self, seek_points: list[list[int]], whole: bool) -> Generator[Piece, None, None]:
        """Goes through the file, and notes in `seek_points` whatever `fetch` will need."""

    def fetch(self, start: int, stop: int, seek_points: np.ndarray) -> Any: ...

    def decode(self, data: Any, skip: int = 0, limit: int = NO_LIMIT) -> Decoded:
        """Passes over `skip` records unread, then decodes up to `limit` good rows."""

    def place(self, record: int, offset: int) -> str:
        """Words for a position in the file, such as "line 12"."""


@runtime_checkable
class SelfIndexed(Protocol):
    """A reader whose unit is the row, and whose file may need no scan."""

    @property
    def stated_rows(self) -> int | None:
        """The header's count, if bag sizes are fixed and `fetch` works without `pieces`."""


class InGroups(ABC):
    """A reader whose unit is the row, and which decodes a group of rows only from its start."""

    edges: np.ndarray  # the first row of each group, and then the number of rows

    @abstractmethod
    def with_copy(self, rows: int) -> Reader:
        """A reader of the first `rows` in small groups, which may be of a copy in the cache."""


@runtime_checkable
class CellsInRecords(Protocol):
    """A reader that finds any column in what it has fetched. It may raise ColumnError."""

    def cells(self, data: Any, offsets: np.ndarray, columns: Sequence[int]) -> list[pa.Array]:
        """These distinct columns as they are stored, of the rows at these `Decoded.offsets`."""


@runtime_checkable
class CellsApart(Protocol):
    """A reader whose unit is the row, and which reads columns by themselves."""

    def cell_batches(self, columns: Sequence[int], first: int) -> Iterator[list[pa.Array]]:
        """These distinct columns as they are stored, from row `first` on, with the bad rows."""
