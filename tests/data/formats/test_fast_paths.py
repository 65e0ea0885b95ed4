"""The word-at-a-time decoders give what the plain definitions give."""

from itertools import chain

import numpy as np
import pytest

from ranking.data.formats.columns.roles import Columns
from ranking.data.formats.text.decoder import TextLayout

ODD_CELLS = (
    *("", "0", "1", "-1", "-0", "-", "+5", "1.0", "0.", ".5", "-.5", "1.5.2", "1e3", "2.42E+05"),
    *("12345678", "-1234567", "-12345678", "123456789", "16777217", "99999999.99999999"),
    *("0.123456789", "1234567890123456", "00ff00FF", "abcdef012", "abcdefg", "/", ":", "@", "`"),
    *("G", "\x10", "\x00", "é", "nan", "true", " 7", "7 ", "7\r", '"7"', '"7\t"', "1\t2", "1e99"),
)


def outcome(decoded):
    rows = [column.tobytes() for column in vars(decoded.rows).values()]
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
