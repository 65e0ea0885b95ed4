"""The one check that decides which rows are bad. A format only says what it could not decode."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ranking.core.kernels.jit import kernel
from ranking.data.formats.columns.labels import label_code, pair_of
from ranking.data.formats.columns.roles import Columns
from ranking.data.formats.records import MAX_LISTED_FAULTS, NO_LIMIT, Decoded, Fault
from ranking.data.rows import MISSING, RawRows

ANY_COUNT = -1
MAX_BAG_SIZE = 65_536

# For a dense cell that holds no number. Its bits tell it from the NaN of a missing one.
_NOT_A_NUMBER_BITS = np.uint32(0x7FDBAD00)
NOT_A_NUMBER = _NOT_A_NUMBER_BITS.view(np.float32)

_NO_FLAW, _UNDECODED, _LABEL, _WEIGHT, _NUMBER, _BAG_SIZE, _NO_ID, _BEYOND_TABLE = range(8)
_MAX_WEIGHT = 3e38
_ROWS_OF_A_CLASS = 3  # fewer may be damage
_GROUPED = re.compile(r"'[-+]?\d+[.,]\d[\d.,]*'; expected a number$")
_ROWS_AT_ONCE = 16  # one row is too short a loop for vector instructions


@dataclass(frozen=True)
class Unchecked:
    """N records in a run, each as a row, whatever is in it.

    Without a column for them, labels are 0 and weights 1. Both may be float64, so that 1 + 1e-9 is
    not taken for 1. Labels are as `parse_label` gives them. What is no number is NaN as a weight,
    and NOT_A_NUMBER as a dense value. What is no id is below MISSING.
    """

    rows: RawRows
    first_record: int
    offsets: np.ndarray  # int64 [N]
    quote: Callable[[int, int, int], str]  # for a message: the value at (row, column, index in it)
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
    bag_sizes: tuple[int, ...] | None = None  # sizes or ANY_COUNT; None: one token in each bag
    empty_is_missing: bool = True  # so that an empty bag passes where the size is 1

    def passes(self, rows: RawRows) -> bool:
        """Whether every row is good."""
        return not np.count_nonzero(self._flaws(rows, np.zeros(len(rows), np.bool_))[0])

    def keep_good(self, found: Unchecked, limit: int = NO_LIMIT) -> Decoded:
        """The first `limit` good rows, and the faults of the bad ones before the last of them."""
        rows, offsets, rewritten = found.rows, found.offsets, found.rewritten
        if self.columns.spelling.click is not None and self.columns.label is not None:
            rows = replace(rows, label=self._as_zero_and_one(rows.label))
        first, records = found.first_record, len(rows)
        flaws, places = self._flaws(rows, found.undecoded)
        bad, faults = [], []
        if records > limit or np.count_nonzero(flaws):
            keep = flaws == _NO_FLAW
            good = np.flatnonzero(keep)[:limit]
            if len(good) == limit:
                records = int(good.max(initial=-1)) + 1
            are_fine = keep if found.blank is None else keep | found.blank
            bad = np.flatnonzero(~are_fine[:records]).tolist()
            of_labels = _label_remedy(found, flaws)
            for row in bad[:MAX_LISTED_FAULTS]:
                cause = self._cause(found, row, flaws[row], *places[row].tolist())
                remedy = of_labels if flaws[row] == _LABEL else ""
                if flaws[row] == _NUMBER and _GROUPED.search(cause):
                    remedy = "Say which mark is the decimal one: data.decimal_mark='.' or ','."
                faults.append(Fault(first + row, int(offsets[row]), cause, remedy))
            keep[records:] = False
            rows, offsets = rows.select(keep), offsets[keep]
            rewritten = None if rewritten is None else np.where(keep, rewritten, 0)

        label, weight = rows.label.astype(np.float32), rows.weight.astype(np.float32)
        rows = RawRows(label, weight, rows.dense, rows.tokens, rows.lengths)
        decoded = Decoded(rows, offsets, first + records, len(bad), faults)
        if rewritten is None or not np.count_nonzero(rewritten):
            return decoded
        count, first_row = int(rewritten.sum()), int(np.flatnonzero(rewritten)[0])
        return replace(decoded, rewritten_tokens=count, first_rewritten=first + first_row)

    def _as_zero_and_one(self, labels: np.ndarray) -> np.ndarray:
        """NaN for any other value."""
        non_click, click = pair_of(self.columns.spelling)
        are_others = ~np.isnan(labels) if non_click is None else labels == label_code(non_click)
        return np.where(labels == label_code(click), 1.0, np.where(are_others, 0.0, np.nan))

    def _flaws(self, rows: RawRows, undecoded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tokens = rows.tokens
        if rows.highest_ids is not None and (rows.highest_ids < self.id_limits).all():
            tokens = tokens[:0]
        flaws, places = _find_flaws(
            undecoded,
            np.ascontiguousarray(rows.label, np.float64),  # one array type, so one compilation
            np.ascontiguousarray(rows.weight, np.float64),
            np.ascontiguousarray(rows.dense),
            tokens.astype(np.int64, copy=False),
            np.ascontiguousarray(rows.lengths),
            *_bounds(self.bag_sizes, self.empty_is_missing, self.id_limits if self.encoded else ()),
        )
        return flaws, places

    def _cause(self, found: Unchecked, row: int, flaw: int, feature: int, index: int) -> str:
        columns, lengths = self.columns, found.rows.lengths
        if flaw == _UNDECODED:
            return found.why_undecoded(row)
        if flaw == _LABEL:
            assert columns.label is not None
            non_click, click = pair_of(columns.spelling)
            expected = "a value" if non_click is None else f"{non_click} or {click}"
            return f"the label is {found.quote(row, columns.label, 0)}; expected {expected}"
        if flaw == _WEIGHT:
            assert columns.weight is not None
            value = found.quote(row, columns.weight, 0)
            return f"the weight is {value}; expected a finite number, 0 or more"

        if flaw == _NUMBER:
            column, index = columns.dense_places(found.rows.dense.shape[1])[feature]
            value = found.quote(row, column, index)
            return f"{columns.names[column]} is {value}; expected a number"

        is_one_list = len(columns.sparse) == 1
        column = columns.sparse[0 if is_one_list else feature]
        name = columns.names[column]
        if flaw == _BAG_SIZE:
            assert self.bag_sizes is not None
            expected = f"expected {self.bag_sizes[feature]} (features.multi_hot_sizes)"
            if lengths[row, feature] > MAX_BAG_SIZE:
                expected = f"the limit is {MAX_BAG_SIZE}"
            return f"{name} has {lengths[row, feature]} values; {expected}"

        index_in_row = int(lengths[row, :feature].sum()) + index
        value = found.quote(row, column, index_in_row if is_one_list else index)
        if flaw == _NO_ID:
            return f"{name} is {value}; expected an id, 0 or more (for tokens: data.encoded=false)"
        return (
            f"{name} has the id {value}, beyond its table of {self.id_limits[feature]} rows "
            "(features.vocab_sizes)"
        )


def _label_remedy(found: Unchecked, flaws: np.ndarray) -> str:
    """Where the labels have only one or two values, one that is refused is a whole class."""
    labels = found.rows.label[~found.undecoded]
    is_class = np.count_nonzero(flaws == _LABEL) >= _ROWS_OF_A_CLASS
    if is_class and len(np.unique(labels)) <= 2 and not np.isnan(labels).any():
        return "Say which of the label's two values is the click, in data.positive_label."
    return ""


@functools.lru_cache(maxsize=16)
def _bounds(
    bag_sizes: tuple[int, ...] | None, empty_is_missing: bool, id_limits: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each feature's least and greatest bag size, and last id. Empty where there are none."""
    sizes = np.array(bag_sizes or (), np.int32)
    least = np.where((sizes == 1) & empty_is_missing, 0, np.maximum(sizes, 0))
    most = np.where(sizes == ANY_COUNT, MAX_BAG_SIZE, np.minimum(sizes, MAX_BAG_SIZE))
    return least, most, np.array(id_limits, np.int64) - 1


@kernel()
def _find_flaws(
    undecoded: np.ndarray,
    label: np.ndarray,
    weight: np.ndarray,
    dense: np.ndarray,
    tokens: np.ndarray,
    lengths: np.ndarray,
    least_size: np.ndarray,
    most_size: np.ndarray,
    last_ids: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's first flaw [N], and its place [N, 2]: the feature, and the index in its bag."""
    flaws, places = np.zeros(len(label), np.int8), np.empty((len(label), 2), np.int64)

    def note(row: int, flaw: int, feature: int, index: int) -> None:
        if flaws[row] == _NO_FLAW:
            flaws[row], places[row, 0], places[row, 1] = flaw, feature, index

    for row in range(len(label)):
        if undecoded[row]:
            note(row, _UNDECODED, 0, 0)
        if (label[row] != 0) & (label[row] != 1):  # `and` would branch on each click
            note(row, _LABEL, 0, 0)
        if not 0 <= weight[row] < _MAX_WEIGHT:
            note(row, _WEIGHT, 0, 0)

    # The other flaws are looked for row by row only once a quick pass says that there may be one.
    dense_bits = dense.view(np.uint32)
    if _has(dense_bits.reshape(-1), _NOT_A_NUMBER_BITS):
        for row in range(len(label)):
            for feature in range(dense_bits.shape[1]):
                if dense_bits[row, feature] == _NOT_A_NUMBER_BITS:
                    note(row, _NUMBER, feature, 0)

    if not _all_between(lengths.reshape(-1), least_size, most_size):
        for row in range(len(label)):
            for feature in range(lengths.shape[1]):
                if not least_size[feature] <= lengths[row, feature] <= most_size[feature]:
                    note(row, _BAG_SIZE, feature, 0)

    has_lists = len(most_size) > 0
    if len(last_ids) and len(tokens) and not _ids_surely_fit(tokens, lengths, last_ids, has_lists):
        position = 0
        for row in range(len(label)):
            for feature in range(lengths.shape[1]):
                for index in range(lengths[row, feature]):
                    token = tokens[np.uintp(position + index)]
                    if not MISSING <= token <= last_ids[feature]:
                        note(row, _NO_ID if token < MISSING else _BEYOND_TABLE, feature, index)
                position += lengths[row, feature]
    return flaws, places


@kernel()
def _ids_surely_fit(
    tokens: np.ndarray, lengths: np.ndarray, last_ids: np.ndarray, has_lists: bool
) -> bool:
    """It can tell only where all rows have bags of the same sizes."""
    sizes = lengths[0]
    if has_lists and not _all_between(lengths.reshape(-1), sizes, sizes):
        return False
    most = np.empty(len(tokens) // len(lengths), np.int64)
    position = 0
    for feature in range(len(sizes)):
        for _ in range(sizes[feature]):
            most[position] = last_ids[feature]
            position += 1
    return _all_between(tokens, np.full(len(most), MISSING), most)


@kernel()
def _has(values: np.ndarray, wanted: int) -> bool:
    is_found = False
    for at in range(len(values)):  # without a branch, so that it vectorizes
        is_found |= values[at] == wanted
    return is_found


@kernel()
def _all_between(values: np.ndarray, least: np.ndarray, most: np.ndarray) -> bool:
    """The bounds repeat along the values. Without bounds, all are within them."""
    width = _ROWS_AT_ONCE * len(most)
    if not width:
        return True
    lows, highs = np.empty(width, values.dtype), np.empty(width, values.dtype)
    for start in range(0, width, len(most)):
        for at in range(len(most)):
            lows[start + at], highs[start + at] = least[at], most[at]
    signs = 0  # of the distances to the bounds
    for start in range(0, len(values), width):
        part = values[start : start + width]
        for at in range(len(part)):  # without a branch, so that it vectorizes
            signs |= (part[at] - lows[at]) | (highs[at] - part[at])
    return signs >= 0
