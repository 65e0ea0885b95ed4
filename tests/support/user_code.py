"""Functions for `data.collate_fn` that let a test see and stall the workers."""

import itertools
import time
from pathlib import Path

_batches = itertools.count()


def stall_if_told(batch):
    """Notes that this node has a worker, and stops in mid-epoch if its home says so."""
    import ranking

    Path("~/worker").expanduser().write_text(ranking.__file__)
    if next(_batches) >= 17:
        while Path("~/stall").expanduser().exists():
            time.sleep(0.1)
    return {}
