"""Functions for `data.collate_fn` that let a test see and stall the workers."""

import os
import time
from pathlib import Path


def stall_if_told(batch):
    """Notes that this node has a worker, and holds back the rows that the file `stall` lists.

    Ray calls this from several threads, in no fixed order, while the test reads the note.
    """
    import ranking

    note, stall = Path("~/worker").expanduser(), Path("~/stall").expanduser()
    draft = note.with_name(f"worker-{os.urandom(8).hex()}")
    draft.write_text(ranking.__file__)
    draft.replace(note)
    held = stall.read_text().split() if stall.exists() else []
    while any(str(row) in held for row in batch["row"]) and stall.exists():
        time.sleep(0.1)
    return {}
