"""A small click log that is not Criteo's, and what reading it must give."""

import numpy as np
import pandas as pd

from tests.support import logs
from tests.support.runs import source_of
from tests.support.tables import bags_of

COUNTS = {"features.num_dense": 1, "features.num_sparse": 2}


def shop_frame(rows=200, seed=0):
    """The label follows C2."""
    random = np.random.default_rng(seed)
    devices = random.choice(["phone", "tablet", "tv"], rows)
    clicks = random.random(rows) < np.where(devices == "tv", 0.85, 0.15)
    return pd.DataFrame(
        {
            "label": clicks.astype(int),
            "I1": random.integers(0, 50, rows),
            "C1": [f"s{shop}" for shop in random.integers(100, 120, rows)],
            "C2": devices,
        }
    )


def with_bags(frame, seed=0):
    """C2 as bags of one to three tokens, the first of which it had."""
    random = np.random.default_rng(seed)
    others = (random.choice(["g1", "g2", "g3"], random.integers(3)).tolist() for _ in frame.C2)
    return frame.assign(C2=[[first, *rest] for first, rest in zip(frame.C2, others, strict=True)])


def saved(frame, path, **options):
    if path.suffix == ".parquet":
        frame.to_parquet(path, index=False, **options)
    else:
        frame.to_csv(path, index=False, **options)
    return path


def read(path, settings=COUNTS):
    source = source_of(path, settings, "auto")
    return source.read(0, source.rows)


def assert_read_as(rows, frame, dense=("I1",), sparse=("C1", "C2"), encoded=False):
    def tokens(cell):
        bag = cell if isinstance(cell, list) else [cell]
        return [logs.parse_token(str(token), encoded) for token in bag]

    assert rows.label.tolist() == frame.label.tolist()
    np.testing.assert_array_equal(rows.dense, frame[list(dense)].to_numpy(np.float32))
    assert bags_of(rows) == [list(map(tokens, row)) for row in frame[list(sparse)].to_numpy()]
