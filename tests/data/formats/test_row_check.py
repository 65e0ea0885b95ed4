"""The check of decoded rows, on rows small enough to judge by hand."""

import numpy as np
import pytest

from ranking.data.formats.columns.roles import Columns
from ranking.data.formats.row_check import ANY_COUNT, NOT_A_NUMBER, RowCheck, Unchecked
from ranking.data.rows import RawRows

NAMES = ("y", "w", "I1", "I2", "C1", "C2")
COLUMNS = Columns(NAMES, label=0, weight=1, id=None, dense=(2, 3), sparse=(4, 5))
CHECK = RowCheck(COLUMNS, encoded=True, id_limits=(10, 20), bag_sizes=(1, ANY_COUNT))
GOOD = {"label": 1, "weight": 0, "dense": [np.nan, np.inf], "bags": [[9], [-1, 19]]}


def unchecked(*changes, undecoded=(), **more):
    """Records from number 100 on, ten bytes apart. A value is quoted as (row, column, index)."""
    records = [GOOD | change for change in changes]
    bags = [record["bags"] for record in records]
    rows = RawRows(
        np.array([record["label"] for record in records], np.float64),
        np.array([record["weight"] for record in records], np.float64),
        np.array([np.array(record["dense"], np.float32) for record in records]),
        np.array([token for row in bags for bag in row for token in bag], np.int64),
        np.array([[len(bag) for bag in row] for row in bags], np.int32),
    )
    numbers = np.arange(len(records))
    are_undecoded = np.isin(numbers, undecoded)
    return Unchecked(
        rows, 100, 10 * numbers, lambda *at: str(at), are_undecoded, "torn {}".format, **more
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"label": 1 + 1e-9}, "the label is (1, 0, 0); expected 0 or 1"),
        ({"label": np.nan, "weight": -1}, "the label is"),
        ({"weight": -1e-60}, "the weight is (1, 1, 0); expected a finite number"),
        ({"weight": 3e38}, "the weight is"),
        ({"weight": np.nan}, "the weight is"),
        ({"dense": [1, NOT_A_NUMBER]}, "I2 is (1, 3, 0); expected a number"),
        ({"bags": [[1, 2], []]}, "C1 has 2 values; expected 1"),
        ({"bags": [[1], [0] * 65_537]}, "C2 has 65537 values; the limit is 65536"),
        ({"bags": [[10], [0, 0]]}, "C1 has the id (1, 4, 0), beyond its table of 10 rows"),
        ({"bags": [[], [0, 1, 20]]}, "C2 has the id (1, 5, 2), beyond its table of 20 rows"),
        ({"bags": [[0], [0, -2]]}, "C2 is (1, 5, 1); expected an id"),
    ],
)
def test_a_bad_row_is_left_out_and_described(change, cause):
    found = unchecked({}, change, {})
    decoded = CHECK.keep_good(found)
    (fault,) = decoded.faults
    assert fault.cause.startswith(cause)
    assert (fault.record, fault.offset, decoded.bad_rows, decoded.records) == (101, 10, 1, 103)
    assert decoded.rows.tokens.tolist() == [9, -1, 19] * 2
    assert decoded.rows.label.dtype == decoded.rows.weight.dtype == np.float32
    assert not CHECK.passes(found.rows)
    assert CHECK.passes(decoded.rows)


def test_a_value_is_found_within_one_list_of_all_features():
    columns = Columns(NAMES, label=0, weight=1, id=None, dense=(2,), sparse=(4,))
    check = RowCheck(columns, True, (10, 20), (1, 2))
    found = unchecked({"dense": [1, NOT_A_NUMBER]}, {"bags": [[0], [0, 20]]})
    number, beyond = (fault.cause for fault in check.keep_good(found).faults)
    assert number.startswith("I1 is (0, 2, 1)")
    assert beyond.startswith("C1 has the id (1, 4, 2), beyond its table of 20 rows")


def test_an_empty_bag_may_stand_for_one_missing_value():
    rows = unchecked({"bags": [[], [1, 2]]}).rows
    assert CHECK.passes(rows)
    assert not RowCheck(COLUMNS, True, (10, 20), (1, 2), empty_is_missing=False).passes(rows)
    assert not RowCheck(COLUMNS, True, (10, 20), (2, 2)).passes(rows)


@pytest.mark.parametrize(
    ("limit", "offsets", "records", "causes", "rewritten"),
    [
        (0, [], 100, [], (0, 0)),
        (1, [10], 102, ["torn 0"], (0, 0)),
        (2, [10, 30], 104, ["torn 0"], (2, 103)),
        (3, [10, 30], 105, ["torn 0", "torn 4"], (2, 103)),
    ],
)
def test_nothing_after_the_last_wanted_row_counts(limit, offsets, records, causes, rewritten):
    bad = {"label": 7}
    marks = {"blank": np.arange(5) == 2, "rewritten": np.array([5, 0, 0, 2, 0])}
    decoded = CHECK.keep_good(unchecked(bad, {}, bad, {}, {}, undecoded=[0, 4], **marks), limit)
    assert (decoded.offsets.tolist(), len(decoded.rows)) == (offsets, len(offsets))
    assert (decoded.records, decoded.bad_rows) == (records, len(causes))
    assert [fault.cause for fault in decoded.faults] == causes
    assert (decoded.rewritten_tokens, decoded.first_rewritten) == rewritten
