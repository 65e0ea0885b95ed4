import os
import subprocess
import sys
from pathlib import Path

import filelock
import pytest

from ranking.core.kernels import jit
from tests.support.paths import ROOT


@pytest.mark.parametrize(
    "statement",
    [
        "from pack.inner.used import step",
        "from pack.inner import used",
        "from pack.inner import (\n    other,\n    used as renamed,\n)",
        "from pack.inner import (  # noqa (a comment)\n    used,\n)",
        "from .inner import used",
        "import os, pack.inner.used as renamed",
        "import pack.inner.used",
        "from pack.inner import step",
        "if True:\n    from pack import between",
    ],
)
def test_kernels_are_compiled_anew_when_a_module_that_they_use_changes(
    tmp_path, monkeypatch, statement
):
    files = {
        "kernels.py": statement,
        "between.py": "from pack import kernels\nfrom pack.inner import used",
        "inner/__init__.py": "from .used import step",
        "inner/used.py": "step = 1",
        "unused.py": "",
    }
    monkeypatch.setattr(jit, "_ROOT", tmp_path)

    def cache_after(changes):
        for name, text in changes.items():
            (tmp_path / "pack" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "pack" / name).write_text(text)
        jit._read_module.cache_clear()
        return jit._cache_dir("pack.kernels")

    before = cache_after(files)
    assert cache_after({"unused.py": "step = 2"}) == before
    assert cache_after({"inner/used.py": "step = 2"}) != before


def doubled(value):
    return 2 * value


WORKER = f"""
from {__name__} import doubled, jit

kernel = jit.kernel()(doubled)
print(flush=True)
input()
print(kernel(21), len(kernel.stats.cache_misses))
"""


@pytest.mark.processes
def test_of_two_processes_that_start_together_one_compiles_and_one_loads(tmp_path):
    options = {"cwd": ROOT, "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}}
    options |= {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    workers = [subprocess.Popen([sys.executable, "-c", WORKER], **options) for _ in range(2)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.write(b"\n")
    assert sorted(worker.communicate()[0] for worker in workers) == [b"42 0\n", b"42 1\n"]


def test_a_process_that_never_ends_its_turn_holds_no_other_for_good(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(jit, "_MOST_WAIT_SECONDS", 0.1)
    kernel = jit.kernel()(doubled)
    with filelock.FileLock(Path(kernel.stats.cache_path, "doubled.lock")):
        assert kernel(21) == 42
