"""The glance may only spare rows a check that they would pass."""

from collections import Counter
from dataclasses import replace

import numpy as np

from ranking.core.errors import DataError
from ranking.data.encoding.encoding import Encoding
from ranking.data.encoding.first_glance import is_surely_same_kind
from ranking.data.encoding.origin import Origin
from ranking.data.encoding.same_kind import check_first_rows
from ranking.data.encoding.seen_ids import SeenIds
from ranking.data.encoding.token_rule import with_hex_reading
from ranking.data.formats.columns.roles import Columns
from ranking.data.formats.reader import Detected
from ranking.data.rows import MISSING, RawRows
from ranking.data.scan.profile import ValueProfile

DETECTED = Detected(
    "table", "", Columns(("I1", "C1", "C2"), None, None, None, (0,), (1, 2)), False, None
)
# Hex tokens, words, small numbers, and numbers like the values of hex tokens.
TOKENS = [
    lambda number: 0xA0000000 + number,
    lambda number: 0xB << 56 | number,
    lambda number: int(str(number), 16),
    lambda number: int(str(10**9 + number), 16),
]


def random_rows(random, count):
    numbers, kinds = random.integers(1, 900, (count, 2)), random.choice(TOKENS, 2)
    tokens = np.array(
        [kind(n) for row in numbers.tolist() for kind, n in zip(kinds, row, strict=True)]
    )
    tokens[random.random(2 * count) < random.choice([0, 0.3])] = MISSING
    dense = (np.log1p if random.random() < 0.2 else np.abs)(numbers[:, :1]).astype(np.float32)
    return RawRows(np.zeros(count), np.ones(count), dense, tokens, np.ones((count, 2), np.int32))


def is_found_alike(encoding, rows):
    try:
        seen = SeenIds(encoding, lambda feature: None)
        profile = check_first_rows(encoding, "rows", DETECTED, rows, seen, is_vouched=False)
    except DataError:
        return False
    return with_hex_reading(encoding, [profile], "rows") == encoding


def test_it_is_never_sure_of_rows_that_the_check_would_refuse():
    random, outcomes = np.random.default_rng(0), Counter()
    plain = Encoding(1, "log1p", False, (9, 9), (1, 1))
    for _ in range(800):
        encoding = replace(plain, origin=Origin(profile=ValueProfile.of(random_rows(random, 50))))
        rows = random_rows(random, random.choice([1, 3, 4, 15, 16, 40]))
        outcomes[is_surely_same_kind(encoding, rows), is_found_alike(encoding, rows)] += 1
    assert not outcomes[True, False]
    assert min(outcomes[True, True], outcomes[False, False]) > 100
