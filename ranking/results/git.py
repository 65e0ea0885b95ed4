"""The commits that some files and folders are at."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_TIMEOUT_SECONDS = 20


def repositories_of(paths: Sequence[Path]) -> list[dict[str, Any]]:
    """Each repository once. There are none without git, or before the first commit."""
    found: dict[str, dict[str, Any]] = {}
    for path in paths:
        folder = path.parent if path.is_file() else path
        head = _git(folder, "rev-parse", "--show-toplevel", "HEAD")
        if not head:
            continue
        root, _, commit = head.rpartition("\n")
        if root not in found:
            # Files that git does not track are mostly data and runs.
            changes = _git(folder, "status", "--porcelain", "--untracked-files=no")
            dirty = None if changes is None else bool(changes)
            found[root] = {"repository": root, "commit": commit, "dirty": dirty}
        if path.is_file() and _git(folder, "ls-files", "--", path.name) == "":
            found[root]["dirty"] = True
    return list(found.values())


def _git(folder: Path, *words: str) -> str | None:
    # Without the index's lock, which would fail a commit that the user makes meanwhile.
    command = ["git", "--no-optional-locks", "-C", str(folder), *words]
    try:
        done = subprocess.run(command, capture_output=True, check=True, timeout=_TIMEOUT_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout).removesuffix("\n")
