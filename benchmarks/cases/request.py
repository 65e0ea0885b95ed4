"""Raw requests, through `ranking.load` and through an export, beside the bare ONNX model.

That gets the same rows already encoded. A request is a dict of counts, hex tokens and None, as
JSON gives it, and each call takes other rows.
"""

import runpy
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import logs
from benchmarks.case import Case, Contender, Setting, Target, Work

_BARE, _EXPORT = "bare ONNX", "export with encode.py"
_FRAMEWORKS = {"load, Torch": "torch", "load, Keras": "keras"}
_ENCODINGS = {"hashed": [], "vocabulary": ["features.min_count=2"]}
_KEYS = [f"I{n + 1}" for n in range(logs.NUM_DENSE)] + [f"C{n + 1}" for n in range(logs.NUM_SPARSE)]
_TRAINING_ROWS, _CALLS = 20_000, {1: 1000, 500: 40}


def _folder(setting: Setting, encoding: str) -> Path:
    return setting.folder / f"request-{encoding}{'-quick' if setting.quick else ''}"


@cache
def _prepare(encoding: str, setting: Setting) -> None:
    """The default model, and its export. Both are made anew, as the code may have changed."""
    shutil.rmtree(folder := _folder(setting, encoding), ignore_errors=True)
    data = logs.raw_tsv(setting, 1000 if setting.quick else _TRAINING_ROWS)
    train = ["train", "data=tsv", f"data.train={data}", "cluster.num_workers=0"]
    export = ["export", f"model_dir={folder / 'run'}", "format=onnx", f"output={folder / 'onnx'}"]
    for words in ([*train, *_ENCODINGS[encoding], f"run_dir={folder / 'run'}"], export):
        subprocess.run([sys.executable, "-m", "ranking", *words], check=True, capture_output=True)


def _calls(setting: Setting, rows: int) -> list[Any]:
    count = 2 if setting.quick else _CALLS[rows]
    lines = logs.raw_tsv(setting, count * rows, part=1).read_text().splitlines()
    requests = [
        {
            key: None if not cell else int(cell) if key[0] == "I" else cell
            for key, cell in zip(_KEYS, line.split("\t")[1:], strict=True)
        }
        for line in lines
    ]
    return [requests[first : first + rows] for first in range(0, len(requests), rows)]


def _work(score: Callable[[Any], np.ndarray], calls: Sequence[Any]) -> Work:
    def run() -> int:
        for call in calls:
            score(call)
        return len(calls)

    return Work(run, lambda: {"probability": np.concatenate(list(map(score, calls)))})


def _exported(encoding: str, rows: int, is_bare: bool, setting: Setting) -> Iterator[Work]:
    import onnxruntime

    folder, calls = _folder(setting, encoding) / "onnx", _calls(setting, rows)
    encode = runpy.run_path(str(folder / "encode.py"))["Encoder"](folder).encode
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    if is_bare:
        yield _work(lambda inputs: session.run(None, inputs)[0], list(map(encode, calls)))
    else:
        yield _work(lambda requests: session.run(None, encode(requests))[0], calls)


def _loaded(encoding: str, rows: int, framework: Any, setting: Setting) -> Iterator[Work]:
    """A checkpoint belongs to no framework, so all can be held to the same probabilities."""
    import ranking

    model = ranking.load(_folder(setting, encoding) / "run", framework=framework)
    yield _work(model.predict, [call[0] if rows == 1 else call for call in _calls(setting, rows)])


def _case(encoding: str, rows: int, must: float, aim: float) -> Case:
    ours = {_EXPORT: partial(_exported, encoding, rows, False)}
    ours |= {name: partial(_loaded, encoding, rows, each) for name, each in _FRAMEWORKS.items()}
    starts = {_BARE: partial(_exported, encoding, rows, True)} | ours
    return Case(
        f"request.{encoding}_{rows}",
        f"dcn_v2, {encoding}, {rows} at a time",
        tuple(Contender(name, start) for name, start in starts.items()),
        tuple(Target((_BARE,), 1 / must, 1 / aim, name) for name in ours),
        prepare=partial(_prepare, encoding),
        unit="calls",
    )


CASES = [_case(encoding, *sizes) for encoding in _ENCODINGS for sizes in ((1, 5, 2), (500, 2, 1.2))]
