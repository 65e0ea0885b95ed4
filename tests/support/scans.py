"""For tests of the scan."""

import time
from pathlib import Path

import numpy as np

from ranking.data.encoding import token_counts
from ranking.data.scan import scanner
from ranking.data.splits import drawn


def assert_same_statistics(found, expected):
    """The order of the sampled rows means nothing, nor which of equal ones fill the last places."""
    for name, value in vars(expected).items():
        if name != "row_sample":
            np.testing.assert_array_equal(getattr(found, name), value, name, strict=True)
    ours, theirs = found.row_sample.tolist(), expected.row_sample.tolist()
    assert sorted(hashed for hashed, _ in ours) == sorted(hashed for hashed, _ in theirs)
    last = max(theirs)[0]
    assert sorted(row for row in ours if row[0] < last) == sorted(r for r in theirs if r[0] < last)


def noting_calls(monkeypatch, module, name):
    """A list that gets the name of the file that each call is first given."""
    names, function = [], getattr(module, name)

    def noting(file, *arguments):
        names.append(file.name)
        return function(file, *arguments)

    monkeypatch.setattr(module, name, noting)
    return names


def make_all_work_large(set_attribute):
    """So that a cluster gets it, however few the rows."""
    set_attribute(scanner, "_CLUSTER_BYTES", 0)
    set_attribute(token_counts, "_CLUSTER_BLOCKS", 0)
    set_attribute(token_counts, "_BLOCK_TOKENS", 4000)
    set_attribute(drawn, "_CLUSTER_ROWS", 0)


def hold_scan_until_told():
    """By files in each node's home folder. A node that is waiting says so with another."""
    scan = scanner._scan_on_a_node

    def held(visit, files):
        once = Path.home() / "may-scan-one"
        while not (once.exists() or (Path.home() / "may-scan").exists()):
            (Path.home() / "held").touch()
            time.sleep(0.1)
        once.unlink(missing_ok=True)
        return scan(visit, files)

    scanner._scan_on_a_node = held
