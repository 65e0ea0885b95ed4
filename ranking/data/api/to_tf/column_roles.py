"""Which columns are the features, the label and the weight, and each batch of them as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from ranking.core.errors import ConfigError, DataError
from ranking.data.api.column_paths import SPARSE_PARTS
from ranking.data.loading.arrow import Flat, flattened
from ranking.data.loading.to_keras import KerasBatch


@dataclass(frozen=True)
class ColumnRoles:
    features: list[str]
    sparse: set[str]  # those that are the values of a sparse tensor
    label: str | None
    weight: str | None
    label_type: DTypeLike = np.float32
    weight_type: DTypeLike = np.float32

    @staticmethod
    def of(
        table: pa.Table,
        features: Sequence[str] | None,
        label_column: str | Literal[False] | None,
        weight_column: str | Literal[False] | None,
    ) -> "ColumnRoles":
        label = _target(table, label_column, "label")
        weight = _target(table, weight_column, "weight") if label else None
        sparse = _sparse_columns(table)
        taken = {label, weight, *_sparse_parts(sparse)}
        names = list(features or (name for name in table.column_names if name not in taken))
        return ColumnRoles(names, sparse & set(names), label, weight)

    @property
    def inputs(self) -> list[str]:
        """The columns that the features are made of."""
        return self.features + _sparse_parts(self.sparse)

    def arrays(self, table: pa.Table) -> dict[str, Flat]:
        columns = {name: flattened(name, _column(table, name)) for name in self.inputs}
        for name, dtype in ((self.label, self.label_type), (self.weight, self.weight_type)):
            if name:
                columns[name] = _target_values(name, _column(table, name), dtype)
        return columns

    def batch(self, columns: dict[str, Flat], real_rows: int) -> KerasBatch:
        """Rows after the real ones are padding."""
        inputs = {name: columns[name] for name in self.inputs}
        if not self.label:
            return KerasBatch(inputs)
        labels = columns[self.label].values
        weights = np.zeros(len(labels), self.weight_type)
        weights[:real_rows] = columns[self.weight].values[:real_rows, 0] if self.weight else 1
        return KerasBatch(inputs, labels, weights, self.label_type, self.weight_type)


def _column(table: pa.Table, name: str) -> pa.ChunkedArray:
    if name not in table.column_names:
        raise ConfigError(f"the data set has no column '{name}': {table.column_names}.")
    return table[name]


def _target(table: pa.Table, given: str | Literal[False] | None, usual: str) -> str | None:
    if given is None:
        return usual if usual in table.column_names else None
    return given or None


def _target_values(name: str, column: pa.ChunkedArray, dtype: DTypeLike) -> Flat:
    """[B, K]. A list, as a schema makes of every feature, must hold one value."""
    values, lengths = flattened(name, column)
    if values.dtype == object:
        raise ConfigError(
            f"column '{name}' holds strings, so it is no label or weight. Turn it into numbers, "
            "or give label_column=False or weight_column=False to keep it as a feature."
        )
    if column.null_count or any((counts != 1).any() for counts in lengths):
        raise DataError(
            f"column '{name}' is the label or weight, but a row has no value or a list of "
            "several. Filter such rows out."
        )
    return Flat(values.astype(dtype, copy=False).reshape(len(column), -1), ())


def like(example: dict[str, Flat], batch: dict[str, Flat]) -> dict[str, Flat]:
    """Refuses a batch whose types are not those of the first."""

    def form(column: Flat) -> str:
        sizes = ["B", *("varying" for _ in column.lengths), *map(str, column.values.shape[1:])]
        return f"{column.values.dtype} [{', '.join(sizes)}]"

    for name, column in batch.items():
        if form(column) != form(example[name]):
            raise DataError(
                f"column '{name}' is {form(example[name])} in the first batch and {form(column)} "
                "in a later one. Give it one Arrow type in every block."
            )
    return batch


def _sparse_columns(table: pa.Table) -> set[str]:
    names = set(table.column_names)
    return {name for name in names if all(name + suffix in names for suffix in SPARSE_PARTS)}


def _sparse_parts(names: set[str]) -> list[str]:
    return [name + suffix for name in sorted(names) for suffix in SPARSE_PARTS]
