"""Gzipped raw logs to shuffled batches, against only unpacking them."""

import io
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import logs
from benchmarks.case import Case, Contender, Setting, Target, Work
from benchmarks.reading import ours_in_process, reading
from benchmarks.stock_encoding import csv_options, encode_arrow


def _rows(setting: Setting) -> int:
    return 4096 if setting.quick else 524_288


def _file(setting: Setting) -> Path:
    return logs.gzipped_tsv(setting, _rows(setting))


def _zcat(setting: Setting) -> Iterator[Work]:
    import pyarrow.csv

    command = ["gzip", "-dc", str(_file(setting))]  # which is what zcat runs, and also on macOS

    def run() -> int:
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return _rows(setting)

    def parsed() -> Iterator[dict[str, np.ndarray]]:
        """For the check only."""
        text = io.BytesIO(subprocess.check_output(command))
        return map(encode_arrow, pyarrow.csv.open_csv(text, **csv_options(4 << 20)))

    yield replace(reading(parsed), run=run)


CASES = [
    Case(
        "gzip_tsv",
        "Gzipped raw TSV to model-ready batches",
        (
            Contender("ours", lambda setting: ours_in_process(_file(setting))),
            Contender("zcat", _zcat),
        ),
        (Target(("zcat",), must=1, aim=2),),
        prepare=_file,
        per_core=True,
    )
]
