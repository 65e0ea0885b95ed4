"""The one check that decides which rows are bad. A format only says what it could not decode."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ranking.core.features import offsets_of
from ranking.core.kernels.jit import kernel
from ranking.data.formats.columns.roles import Columns
from ranking.data.formats.records import MAX_LISTED_FAULTS, NO_LIMIT, Decoded, Fault
from ranking.data.rows import MISSING, RawRows

ANY_COUNT = -1
MAX_BAG_SIZE = 65_536

# For a dense cell that holds no number. Its bits tell it from the NaN of a missing one.
_NOT_A_NUMBER_BITS = np.uint32(0x7FDBAD00)
NOT_A_NUMBER = _NOT_A_NUMBER_BITS.view(np.float32)

_MAX_WEIGHT = 3e38

Quote = Callable[[int, int, int], str]  # of (row, column, index among the column's values there)
_Flaw = tuple[np.ndarray, Callable[[int], str]]  # the rows that have it, and words for one of them


@dataclass(frozen=True)
class Unchecked:
    """N records in a run, each as a row, whatever is in it.

    What is no number is NaN as a label or weight, and NOT_A_NUMBER as a dense value. What is no id
    is below MISSING. Labels and weights may be float64, so that 1 + 1e-9 is not taken for 1.
    """

    rows: RawRows
    first_record: int
    offsets: np.ndarray  # int64 [N]
    quote: Quote  # a value as the file has it, for a message
    undecoded: np.ndarray  # bool [N]: such a row's values mean nothing, but its lengths must hold
    why_undecoded: Callable[[int], str]
    blank: np.ndarray | None = None  # bool [N]: if it is no good row, it is no bad one either
    rewritten: np.ndarray | None = None  # int [N]: tokens that a spreadsheet or a float changed


@dataclass(frozen=True)
class RowCheck:
    """One dense or sparse column may hold all the features of its kind, as one list."""

    columns: Columns
    encoded: bool
    id_limits: tuple[int, ...]
    bag_sizes: tuple[int, ...] | None = None  # each a size or ANY_COUNT; None: there are no lists
    empty_is_missing: bool = True  # so that an empty bag passes where the size is 1

    def passes(self, rows: RawRows) -> bool:
        """Whether every row is good."""
        return next(self._flaws(rows, lambda row, column, index: ""), None) is None

    def keep_good(self, found: Unchecked, limit: int = NO_LIMIT) -> Decoded:
        """The first `limit` good rows, and the faults of the bad ones before the last of them."""
        flaws = [(found.undecoded, found.why_undecoded), *self._flaws(found.rows, found.quote)]
        are_flawed = np.logical_or.reduce([has_it for has_it, _ in flaws])
        good = np.flatnonzero(~are_flawed)[:limit]
        records = int(good.max(initial=-1)) + 1 if len(good) == limit else len(are_flawed)

        are_bad = are_flawed if found.blank is None else are_flawed & ~found.blank
        bad = np.flatnonzero(are_bad[:records])
        faults = []
        for row in bad[:MAX_LISTED_FAULTS].tolist():
            cause = next(describe(row) for has_it, describe in flaws if has_it[row])
            faults.append(Fault(found.first_record + row, int(found.offsets[row]), cause))

        rows = found.rows
        if len(good) < len(rows):
            rows = rows.select(~are_flawed & (np.arange(len(rows)) < records))
        label, weight = rows.label.astype(np.float32), rows.weight.astype(np.float32)
        rows = replace(rows, label=label, weight=weight)
        decoded = Decoded(rows, found.offsets[good], found.first_record + records, len(bad), faults)
        if found.rewritten is None or not (counts := found.rewritten[good]).any():
            return decoded
        first = found.first_record + int(good[counts > 0][0])
        return replace(decoded, rewritten_tokens=int(counts.sum()), first_rewritten=first)

    def _flaws(self, rows: RawRows, quote: Quote) -> Iterator[_Flaw]:
        """Those that some row has. Of a row's flaws, the first is reported."""
        if not len(rows):
            return
        label, weight = self.columns.label, self.columns.weight
        if label is not None and (are_bad := (rows.label != 0) & (rows.label != 1)).any():
            yield are_bad, lambda row: f"the label is {quote(row, label, 0)}; expected 0 or 1"
        if weight is not None:
            are_good = (rows.weight >= 0) & (rows.weight < np.float64(_MAX_WEIGHT))
            if not are_good.all():
                expected = "expected a finite number, 0 or more"
                yield ~are_good, lambda row: f"the weight is {quote(row, weight, 0)}; {expected}"
        yield from self._unreadable_numbers(rows.dense, quote)
        if self.bag_sizes is not None:
            yield from self._wrong_bag_sizes(rows.lengths, np.array(self.bag_sizes, np.int32))
        if self.encoded:
            yield from self._wrong_ids(rows, quote)

    def _unreadable_numbers(self, dense: np.ndarray, quote: Quote) -> Iterator[_Flaw]:
        are_wrong = dense.view(np.uint32) == _NOT_A_NUMBER_BITS

        def describe(row: int) -> str:
            width = dense.shape[1] // len(self.columns.dense)
            position, index = divmod(int(are_wrong[row].argmax()), width)
            column = self.columns.dense[position]
            return f"{self.columns.names[column]} is {quote(row, column, index)}; expected a number"

        if are_wrong.any():
            yield are_wrong.any(axis=1), describe

    def _wrong_bag_sizes(self, lengths: np.ndarray, sizes: np.ndarray) -> Iterator[_Flaw]:
        most = np.where(sizes == ANY_COUNT, MAX_BAG_SIZE, np.minimum(sizes, MAX_BAG_SIZE))
        least = np.where((sizes == 1) & self.empty_is_missing, 0, np.maximum(sizes, 0))
        if _all_between(lengths, least, most):
            return
        are_wrong = (lengths < least) | (lengths > most)

        def describe(row: int) -> str:
            feature = int(are_wrong[row].argmax())
            name, count = self.columns.names[self._column_of(feature)], lengths[row, feature]
            if count > MAX_BAG_SIZE:
                return f"{name} has {count} values; the limit is {MAX_BAG_SIZE}"
            expected = f"expected {sizes[feature]} (features.multi_hot_sizes)"
            return f"{name} has {count} values; {expected}"

        yield are_wrong.any(axis=1), describe

    def _wrong_ids(self, rows: RawRows, quote: Quote) -> Iterator[_Flaw]:
        lengths, last_ids = rows.lengths, np.array(self.id_limits, np.int64) - 1
        if np.array_equal(lengths[1:], lengths[:-1]):  # then one row's limits serve for all
            most = np.repeat(last_ids, lengths[0])
            ids = rows.tokens.reshape(len(rows), len(most))
        else:
            most = np.repeat(np.tile(last_ids, len(rows)), lengths.ravel())
            ids = rows.tokens.reshape(1, len(most))
        if _all_between(ids, np.full_like(most, MISSING), most):
            return
        wrong = np.flatnonzero((ids < MISSING) | (ids > most))
        row_starts = offsets_of(lengths.sum(axis=1))

        def describe(row: int) -> str:
            position = int(wrong[np.searchsorted(wrong, row_starts[row])])
            index, bag_starts = position - int(row_starts[row]), offsets_of(lengths[row])
            feature = int(np.searchsorted(bag_starts, index, "right")) - 1
            if len(self.columns.sparse) > 1:
                index -= int(bag_starts[feature])
            column = self._column_of(feature)
            name, value = self.columns.names[column], quote(row, column, index)
            if rows.tokens[position] < MISSING:
                expected = "expected an id, 0 or more (for tokens: data.encoded=false)"
                return f"{name} is {value}; {expected}"
            return (
                f"{name} has the id {value}, beyond its table of {self.id_limits[feature]} rows "
                "(features.vocab_sizes)"
            )

        yield np.diff(np.searchsorted(wrong, row_starts)) > 0, describe

    def _column_of(self, feature: int) -> int:
        sparse = self.columns.sparse
        return sparse[feature] if len(sparse) > 1 else sparse[0]


@kernel(_nrt=False)
def _all_between(values: np.ndarray, least: np.ndarray, most: np.ndarray) -> bool:
    """Of [N, W] values, with both bounds for each column. It has no branch, so it vectorizes."""
    is_outside = False
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            value = values[row, column]
            is_outside |= (value < least[column]) | (value > most[column])
    return not is_outside
