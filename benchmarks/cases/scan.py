"""What the scan asks of an object store, and what it keeps in the cache."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.csv
import pyarrow.parquet

from benchmarks import logs
from benchmarks.case import Case, Contender, Setting, Target, Timed, Work
from benchmarks.s3_server import serving

_DELAY_SECONDS = 0.01
_MOST_CACHE_BYTES = 20_000  # for each file


def _parts(setting: Setting, files: int, rows: int, distinct: int) -> Path:
    """Parquet as on Hugging Face, in two days. Files after the `distinct` first are links."""
    folder = setting.folder / f"parts-{files}-{rows}"
    names = ["label", *(f"integer_feature_{n + 1}" for n in range(logs.NUM_DENSE))]
    names += [f"categorical_feature_{n + 1}" for n in range(logs.NUM_SPARSE)]
    options = (
        pyarrow.csv.ReadOptions(column_names=names),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(
            column_types={name: "string" if name[0] == "c" else "int32" for name in names},
            strings_can_be_null=True,
        ),
    )
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=setting.folder) as scratch:
            draft = Path(scratch, "draft")
            paths = [draft / f"day={2 * n // files}/part-{n:05d}.parquet" for n in range(files)]
            for number, path in enumerate(paths):
                path.parent.mkdir(parents=True, exist_ok=True)
                if number >= distinct:
                    os.link(paths[number % distinct], path)
                    continue
                text = logs.raw_tsv(Setting(setting.quick, Path(scratch)), rows, number)
                pyarrow.parquet.write_table(pyarrow.csv.read_csv(text, *options), path, rows)
                text.unlink()
            draft.rename(folder)
    return folder


def _many(setting: Setting) -> Path:
    return _parts(setting, 12 if setting.quick else 252, 1000, distinct=12)


def _large(setting: Setting) -> Path:
    return _parts(setting, 16, 2000 if setting.quick else 725_000, distinct=2)


def _scan(path: object, cache: Path) -> Any:
    from ranking.core.config.checks import checked_config
    from ranking.data.splits.splits import open_splits

    data = {"format": "parquet", "train": str(path), "cache_dir": str(cache)}
    return open_splits(checked_config({"data": data})).train_scan


def _values(scan: Any) -> dict[str, np.ndarray]:
    digest = np.frombuffer(bytes.fromhex(scan.digest), np.uint8).astype(int)
    return {"digest": digest, "cardinalities": np.array(scan.statistics.cardinalities())}


def _on_s3(setting: Setting, is_cached: bool) -> Iterator[Work]:
    from ranking.data.scan.paths import find_files

    folder = _many(setting)
    with serving(folder.parent, _DELAY_SECONDS) as server, tempfile.TemporaryDirectory() as scratch:
        uri, cache = server.uri(folder.name), Path(scratch, "cache")

        def scan() -> Any:
            if not is_cached:
                shutil.rmtree(cache, ignore_errors=True)
            return _scan(uri, cache)

        def requests() -> int:
            count = len(server.requests)
            server.reset()
            return count

        def figures() -> dict[str, int]:
            requests()
            found = scan()
            counts = {"most requests in flight": server.most_in_flight, "requests": requests()}
            if not is_cached:
                return counts
            find_files(uri, "input", str(cache))
            counts["requests to find the files"] = requests()
            found.snapshot.check_unchanged()
            return counts | {"requests to check them at a save": requests()}

        if is_cached:
            scan()
        yield Work(lambda: len(scan().files), lambda: _values(scan()), figures)


def _cache_size(folder: Path) -> Iterator[Work]:
    with tempfile.TemporaryDirectory() as scratch:
        files = len(_scan(folder, cache := Path(scratch)).files)
        size = sum(file.stat().st_size for file in cache.iterdir())
        figures = {"kB of cache for each file": size / files / 1000}
        yield Work(lambda: Timed(files, size / _MOST_CACHE_BYTES), None, lambda: figures)


def _limit(setting: Setting) -> Iterator[Work]:
    yield Work(lambda: Timed(1, 1), values=None)


CASES = [
    Case(
        "scan.s3",
        "Opening 252 Parquet files in S3, where a request takes 10 ms",
        (
            Contender("first scan", lambda setting: _on_s3(setting, is_cached=False)),
            Contender("ours", lambda setting: _on_s3(setting, is_cached=True)),
        ),
        (Target(("first scan",)),),
        prepare=_many,
        unit="files",
        warm_ups=0,
        max_runs=2,
    ),
    Case(
        "scan.cache",
        "What the scan of Parquet files leaves in the cache",
        (
            Contender("725,000 rows", lambda setting: _cache_size(_large(setting))),
            Contender("1,000 rows", lambda setting: _cache_size(_many(setting))),
            Contender("the limit", _limit),
        ),
        tuple(Target(("the limit",), must=1, ours=rows) for rows in ("725,000 rows", "1,000 rows")),
        prepare=lambda setting: (_large(setting), _many(setting)),
        unit="files",
        per="20 kB",
        warm_ups=0,
        max_runs=1,
    ),
]
