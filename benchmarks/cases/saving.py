"""A checkpoint's files, beside the library's own way with the same two checks."""

import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import safetensors.numpy

from benchmarks.case import Case, Contender, Setting, Target, Timed, Work
from ranking.core.checkpoint.files import Checkpoints, copy_parts
from ranking.core.checkpoint.state import StateTensor
from ranking.core.system.storage import Location


def _table(setting: Setting) -> np.ndarray:
    return np.random.default_rng(0).random((2048 if setting.quick else 1 << 21, 128), np.float32)


def _sums(folder: str) -> dict[str, np.ndarray]:
    tables = map(safetensors.numpy.load_file, sorted(Path(folder).rglob("*.safetensors")))
    return {"each row's sum": np.concatenate([each["table"].sum(axis=1) for each in tables])}


def _work(setting: Setting, table: np.ndarray, save: Callable[[str], None]) -> Work:
    def values() -> dict[str, np.ndarray]:
        with tempfile.TemporaryDirectory(dir=setting.folder) as folder:
            save(folder)
            return _sums(folder)

    def run() -> Timed:
        with tempfile.TemporaryDirectory(dir=setting.folder) as folder:
            began = time.process_time()
            save(folder)
            return Timed(table.nbytes / 2**30, time.process_time() - began)

    return Work(run, values)


def _ours(setting: Setting) -> Iterator[Work]:
    table = _table(setting)
    seconds: dict[str, list[float]] = {"snapshot": [], "write": []}

    def save(folder: str) -> None:
        began = time.process_time()
        snapshot = list(copy_parts({"table": StateTensor.of_array(table)}))
        copied = time.process_time()
        Checkpoints(Location.of(folder)).write_share(0, snapshot, rank=0)
        seconds["snapshot"].append(copied - began)
        seconds["write"].append(time.process_time() - copied)

    def figures() -> dict[str, float]:
        gib = table.nbytes / 2**30
        return {f"CPU seconds a GiB of a {k}": median(each) / gib for k, each in seconds.items()}

    yield replace(_work(setting, table, save), figures=figures)


def _library(setting: Setting) -> Iterator[Work]:
    table = _table(setting)

    def save(folder: str) -> None:
        for number, rows in enumerate(np.split(table, 16)):
            content = safetensors.numpy.save({"table": rows})
            np.isfinite(rows).all()
            zlib.crc32(content)
            Location.of(Path(folder, f"{number:02d}.safetensors")).write_bytes(content)

    yield _work(setting, table, save)


CASES = [
    Case(
        "saving",
        "A table of 1 GiB to checked and synced files",
        (Contender("ours", _ours), Contender("safetensors + zlib", _library)),
        (Target(("safetensors + zlib",)),),
        unit="GiB",
        per_core=True,
        warm_ups=0,
    )
]
