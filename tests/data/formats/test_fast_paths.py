"""The word-at-a-time decoders give what the plain definitions give."""

from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pytest

from ranking.data.formats.arrow_cells import text_buffers, to_tokens
from ranking.data.formats.cells import parse_sparse, reading_of
from ranking.data.formats.column_group import ColumnGroup
from ranking.data.formats.columns.roles import Columns
from ranking.data.formats.fixed_widths import ids_side_by_side, side_by_side
from ranking.data.formats.row_check import ANY_COUNT
from ranking.data.formats.table import TableLayout
from ranking.data.formats.text.decoder import TextLayout

ODD_CELLS = (
    *("", "0", "1", "-1", "-0", "-", "+5", "1.0", "0.", ".5", "-.5", "1.5.2", "1e3", "2.42E+05"),
    *("12345678", "-1234567", "-12345678", "123456789", "16777217", "99999999.99999999"),
    *("0.123456789", "1234567890123456", "00ff00FF", "abcdef012", "abcdefg", "/", ":", "@", "`"),
    *("G", "\x10", "\x00", "é", "nan", "true", " 7", "7 ", "7\r", '"7"', '"7\t"', "1\t2", "1e99"),
)


def outcome(decoded):
    rows = [column.tobytes() for column in decoded.rows.arrays()]
    return rows, [fault.cause for fault in decoded.faults], decoded.rewritten_tokens


@pytest.mark.parametrize("encoded", [False, True])
def test_a_run_of_lines_equals_each_line_alone(encoded):
    """A short line alone is too near the end of its data for the fast way."""
    columns = Columns(tuple("abcdefg"), label=1, weight=6, id=None, dense=(0, 3), sparse=(5, 2))
    layout = TextLayout(columns, "\t", ".", 0, 0, encoded, (10**8, 2**63 - 1))
    usual = ["3.25", "1", "17", "-40", "x", "905", "2"]
    lines = []
    for column in range(len(usual)):
        for cell in ODD_CELLS:
            lines += [usual, [*usual[:column], cell, *usual[column + 1 :]], usual]
    texts = ["\t".join(line).encode() + b"\n" for line in lines]
    assert max(map(len, texts)) < 64
    rows, causes, rewritten = zip(
        *(outcome(layout.decode(np.frombuffer(text, np.uint8))) for text in texts), strict=True
    )
    expected = list(map(b"".join, zip(*rows, strict=True))), [*chain(*causes)], sum(rewritten)
    assert outcome(layout.decode(np.frombuffer(b"".join(texts), np.uint8))) == expected


@pytest.mark.parametrize(("encoded", "rule"), [(False, "plain"), (False, "v1"), (True, "plain")])
def test_a_column_of_text_equals_each_cell_alone(encoded, rule):
    cells = pa.array([*ODD_CELLS, None, "ab", "7"], pa.binary()).slice(1)
    data, edges = text_buffers(cells)
    expected = [parse_sparse(data, *cell, reading_of(encoded, rule)) for cell in pairwise(edges)]
    assert to_tokens(cells, encoded, rule).tolist() == expected


@pytest.mark.parametrize("rows", [1, 17, 48, 49, 200])
def test_matrices_lie_side_by_side_as_numpy_puts_them(rows):
    random = np.random.default_rng(rows)
    for _ in range(20):
        widths = random.choice([1, 2, 3, 8, 16, 17, 100], random.integers(1, 6))
        matrices = [random.integers(-1, 10**6, (rows, width), np.int32) for width in widths]
        joined, highest = ids_side_by_side(matrices, rows)
        np.testing.assert_array_equal(joined, np.hstack(matrices), strict=True)
        np.testing.assert_array_equal(highest, joined.view(np.uint32).max(axis=0))
        np.testing.assert_array_equal(side_by_side(matrices, rows, np.int64), joined)


def lists(values, size):
    return pa.FixedSizeListArray.from_arrays(pa.array(values, pa.int32()), size)


ODD_COLUMNS = [
    *(pa.array([3, 0, value, 9], pa.int32()) for value in (5, None, -1, -2, 100, 2**31 - 1)),
    *(
        pa.array([3, 0, value, 9], pa.float32())
        for value in (5, None, np.nan, 0.5, 2.0**25, np.inf)
    ),
    *(pa.array(["3", "0", value, "9"], pa.binary()) for value in ("5", None, "", "x", "1e99")),
    *(pa.array([b"3", None, value, b"3"]).dictionary_encode() for value in (b"5", b"x", None)),
    *(pa.array([[3], [0], v, [9]], pa.large_list(pa.int32())) for v in ([5], [], None, [1, 2])),
    *(lists([1, 2, 3, 4, 5, value, 7, 8], 2) for value in (6, None, -1, 100)),
    pa.array([[], [], [], []], pa.large_list(pa.int32())),
    pa.array([0, 1, 1, 0], pa.int8()),
]


@pytest.mark.parametrize("encoded", [False, True])
def test_a_table_is_decoded_as_its_cells_are_one_by_one(encoded):
    columns = Columns(tuple("abcde"), label=0, weight=1, id=None, dense=(2,), sparse=(3, 4))
    layout = TableLayout(columns, 1, (ANY_COUNT, ANY_COUNT), encoded, (100, 2**63 - 1))
    usual = [pa.array([0, 1, 1, 0], pa.int32())] * 5
    for at in range(len(usual)):
        for odd in ODD_COLUMNS:
            batch = pa.record_batch([*usual[:at], odd, *usual[at + 1 :]], names=list("abcde"))
            rest = batch.slice(1)
            groups = [ColumnGroup.of_columns(rest, names) for names in layout.names_by_role]
            for limit in (2, 9):
                general = layout.check.keep_good(
                    layout.unchecked(groups, 1, np.arange(1, 4)), limit
                )
                decoded = layout.decode(batch, 1, limit)
                assert outcome(decoded) == outcome(general), (at, odd)
                assert decoded.offsets.tolist() == general.offsets.tolist()
                assert decoded.records == general.records
