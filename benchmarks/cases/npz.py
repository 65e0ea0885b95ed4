"""MLPerf's multi-hot arrays to batches, in stored order as its preset reads them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import logs
from benchmarks.case import Case, Contender, Setting, Target, Work
from benchmarks.reading import in_batches, ours_in_process, reading

_BUFFER_BYTES = 4 << 20


def _rows(setting: Setting) -> int:
    return 4096 if setting.quick else 524_288


def _folder(setting: Setting) -> Path:
    return logs.multi_hot_day(setting, _rows(setting))


def _bytes(setting: Setting) -> Iterator[Work]:
    buffer = bytearray(_BUFFER_BYTES)

    def run() -> int:
        for path in _folder(setting).iterdir():
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass
        return _rows(setting)

    yield Work(run, values=None)


def _numpy(setting: Setting) -> Iterator[Work]:
    def blocks() -> Iterator[dict[str, np.ndarray]]:
        folder = _folder(setting)
        with np.load(folder / "day_0_sparse_multi_hot.npz") as members:
            ids = np.hstack([members[str(feature)] for feature in range(logs.NUM_SPARSE)])
        label, dense = (np.load(folder / f"day_0_{name}.npy") for name in ("labels", "dense"))
        yield {"label": label[:, 0], "dense": dense, "ids": ids}

    yield reading(lambda: in_batches(blocks()))


CASES = [
    Case(
        "npz",
        "MLPerf's multi-hot npz to batches",
        (
            Contender("ours", lambda setting: ours_in_process(_folder(setting), shuffle=False)),
            Contender("reading its bytes", _bytes),
            Contender("np.load + hstack", _numpy),
        ),
        (Target(("reading its bytes",), must=1 / 4, aim=1 / 2), Target(("np.load + hstack",))),
        prepare=_folder,
        per_core=True,
    )
]
