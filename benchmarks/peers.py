"""Installs the peers in a folder of their own, which only their processes see."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from benchmarks.case import BenchmarkError

_REQUIREMENTS = Path(__file__).with_name("peers.txt")
_MODULES = ("fuxictr.preprocess", "polars", "tensorflow_recommenders")


def cache_folder() -> Path:
    """For the peers and the generated data."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(
        os.environ.get("BENCHMARK_CACHE") or cache / "criteo-ranking" / "benchmark"
    ).resolve()


def folder() -> Path:
    version = hashlib.sha256(_REQUIREMENTS.read_bytes()).hexdigest()[:8]
    return cache_folder() / f"peers-{sys.implementation.cache_tag}-{version}"


def environment(variables: Mapping[str, str], peers: Path | None = None) -> dict[str, str]:
    path = os.pathsep.join(filter(None, [variables.get("PYTHONPATH"), str(peers or folder())]))
    return {**variables, "PYTHONPATH": path, "TF_USE_LEGACY_KERAS": "1"}


def install() -> None:
    """The folder appears only once all of them import."""
    if folder().exists():
        return
    print(f"Installing the peers into {folder()}", file=sys.stderr)
    cache_folder().mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".peers-", dir=cache_folder()))
    try:
        pip = ["-m", "pip", "install", "--no-deps", "--target", str(draft)]
        _python([*pip, "--requirement", str(_REQUIREMENTS)], os.environ, "install the peers")
        for module in _MODULES:
            _python(["-c", f"import {module}"], environment(os.environ, draft), f"import {module}")
        draft.rename(folder())
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _python(arguments: list[str], variables: Mapping[str, str], purpose: str) -> None:
    done = subprocess.run(
        [sys.executable, *arguments], env=variables, capture_output=True, text=True
    )
    if done.returncode:
        raise BenchmarkError(f"cannot {purpose}:\n{done.stderr[-2000:]}")
