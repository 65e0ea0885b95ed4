"""Requests, each a dict of one row's values, decoded as the same rows in a file would be.

A table pays for each of its columns, so here all cells of one type are converted at once, by the
same functions. What is irregular becomes a table, which can also say what is wrong with it.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ranking.core.batch import Batch
from ranking.core.config.scoring import InputConfig
from ranking.core.errors import DataError
from ranking.data.encoding.as_trained import settings_as_trained
from ranking.data.encoding.encoding import Encoding
from ranking.data.encoding.same_kind import check_rounded
from ranking.data.formats.fixed_widths import IrregularError
from ranking.data.formats.reader import Detected
from ranking.data.formats.row_check import RowCheck
from ranking.data.formats.table import required_bag_sizes
from ranking.data.rows import MISSING, RawRows
from ranking.data.scan.column_names import criteo_names
from ranking.scoring.in_memory import encode_parts, encode_table, place_of
from ranking.scoring.python_cells import LISTS, as_group
from ranking.scoring.read_settings import asked_settings
from ranking.scoring.request_keys import Request, RequestKeys, feature_keys
from ranking.scoring.run import TrainedRun

Rows = Sequence[Sequence[Any]]


def requests_in(given: Any) -> Sequence[Request] | None:
    """None for a table, as a dict is whose values are all columns."""
    if isinstance(given, Mapping):
        return [given] if any(map(_is_one_value, given.values())) else None
    if not isinstance(given, list | tuple):
        return None
    for kind in set(map(type, given)):
        if not issubclass(kind, Mapping):
            raise DataError(
                f"the list holds a {kind.__name__}; expected a dict for each row.\n"
                "Give such a list, one dict, a pandas DataFrame or an Arrow table."
            )
    return given


def _is_one_value(value: Any) -> bool:
    is_column = hasattr(value, "__iter__") or hasattr(value, "__len__")
    return isinstance(value, str | bytes | dict) or not is_column


class RequestReader:
    """It keeps nothing of a request, so threads may share it."""

    def __init__(
        self, run: TrainedRun, encoding: Encoding, batch_size: int, asked: InputConfig
    ) -> None:
        if (trained := encoding.origin.columns) and criteo_names(trained):
            dense, sparse = feature_keys(trained, encoding.num_dense, encoding.num_sparse)
            dense_keys, sparse_keys = asked.dense_columns or dense, asked.sparse_columns or sparse
            asked = replace(asked, dense_columns=dense_keys, sparse_columns=sparse_keys)
        self._run, self._encoding, self._batch_size, self._asked = run, encoding, batch_size, asked
        settings = settings_as_trained(encoding, asked_settings(run, asked, needs_label=False))
        self._settings, self._keys = settings, RequestKeys(settings.columns)
        columns, self._separator = self._keys.columns, settings.columns.inherited.bag_separator
        self._detected = Detected("table", "", columns, encoding.encoded, None)
        self._widths = np.array(columns.widths(encoding.num_dense), np.int32)
        self._check_for = functools.cache(
            functools.partial(RowCheck, columns, encoding.encoded, settings.limits)
        )

    def batches(self, requests: Sequence[Request]) -> Iterator[Batch]:
        run, encoding, size = self._run, self._encoding, self._batch_size
        rows = list(map(self._keys.cells_of, requests, range(len(requests))))
        try:
            parts = [self._decode(rows[at : at + size], at) for at in range(0, len(rows), size)]
        except IrregularError:
            table = {name: [row[at] for row in rows] for at, name in enumerate(self._keys.names)}
            return encode_table(run, encoding, table, self._asked, size)
        return encode_parts(run, encoding, parts, self._detected, self._asked.encoded is not None)

    def _decode(self, cells: Rows, first: int) -> RawRows:
        """Where all are good, and each sparse feature has a key of its own."""
        encoding, settings, names = self._encoding, self._settings, self._keys.names
        count, dense_count = len(cells), len(self._widths)
        sparse_cells = [row[dense_count:] for row in cells]
        # Version 1 goes by a whole column's type.
        if encoding.rule != "plain" or len(sparse_cells[0]) != encoding.num_sparse:
            raise IrregularError
        dense_cells = [row[:dense_count] for row in cells]
        if dense_count < encoding.num_dense:
            dense_cells = [list(map(_vector, row, self._widths)) for row in dense_cells]
        dense = as_group(names[:dense_count], dense_cells)
        sparse = as_group(names[dense_count:], sparse_cells)
        if self._separator:
            sparse = sparse.split(self._separator)
        numbers, not_numbers = dense.numbers()
        if len(not_numbers) or np.count_nonzero(dense.counts != self._widths):
            raise IrregularError
        with np.errstate(over="ignore"):
            values = numbers.astype(np.float32).reshape(count, encoding.num_dense)
        tokens = sparse.tokens(encoding.encoded, settings.rule)
        label, weight = np.zeros(count, np.float32), np.ones(count, np.float32)
        rows = RawRows(label, weight, values, tokens, sparse.counts)
        usual = [1] * encoding.num_sparse
        if settings.bag_sizes and sparse.counts.max() > 1:  # they are whole, or to be expanded
            usual = np.median(sparse.counts, axis=0).tolist()
        if not self._check_for(required_bag_sizes(settings, usual)).passes(rows):
            raise IrregularError
        if np.count_nonzero(rounded := sparse.rounded_floats()):
            check_rounded(encoding, place_of(first + int(np.flatnonzero(rounded)[0])))
        return self._with_empty_bags(rows, sparse_cells) if settings.bag_features else rows

    def _with_empty_bags(self, rows: RawRows, cells: Rows) -> RawRows:
        """In a feature of bags, a missing value is an empty one, unless it lies within a bag."""
        bags = (*LISTS, str, bytes) if self._separator else LISTS
        are_bare = np.zeros(rows.lengths.shape, np.bool_)
        for at in self._settings.bag_features:
            are_bare[:, at] = [not isinstance(row[at], bags) for row in cells]
        drop = np.repeat(are_bare.ravel(), rows.lengths.ravel()) & (rows.tokens == MISSING)
        lengths = rows.lengths.copy()
        lengths.ravel()[np.repeat(np.arange(lengths.size), lengths.ravel())[drop]] = 0
        return replace(rows, tokens=rows.tokens[~drop], lengths=lengths)


def _vector(cell: Any, width: int) -> Any:
    return [None] * width if cell is None else cell
