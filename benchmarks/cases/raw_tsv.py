"""Raw logs to batches of logged counts and hashed ids."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import logs
from benchmarks.case import Case, Contender, Setting, Target, Work
from benchmarks.reading import in_batches, ours_in_process, reading
from benchmarks.stock_encoding import DENSE, SPARSE, csv_options, encode_arrow, hashed, model_input

_ARROW_BLOCK_BYTES = 4 << 20


def _file(setting: Setting) -> Path:
    return logs.raw_tsv(setting, 4096 if setting.quick else 524_288)


def _pyarrow(setting: Setting) -> Iterator[Work]:
    import pyarrow.csv

    def blocks() -> Iterator[dict[str, np.ndarray]]:
        options = csv_options(_ARROW_BLOCK_BYTES)
        return map(encode_arrow, pyarrow.csv.open_csv(_file(setting), **options))

    yield reading(lambda: in_batches(blocks()))


def _polars(setting: Setting) -> Iterator[Work]:
    import polars as pl

    schema = dict.fromkeys(["label", *DENSE], pl.Int32) | dict.fromkeys(SPARSE, pl.String)
    query = pl.scan_csv(
        _file(setting), separator="\t", has_header=False, schema=schema, quote_char=None
    ).with_columns(
        pl.col(DENSE).fill_null(0).cast(pl.Float32),
        pl.col(SPARSE).str.to_integer(base=16).fill_null(-1),
    )

    def blocks() -> Iterator[dict[str, np.ndarray]]:
        for frame in query.collect_batches():
            ids = np.empty((len(SPARSE), len(frame)), np.int32)
            for feature, name in enumerate(SPARSE):
                tokens = frame[name].to_numpy()
                np.multiply(hashed(tokens, feature), tokens >= 0, out=ids[feature])
            yield model_input(frame["label"].to_numpy(), frame[DENSE].to_numpy().T, ids)

    yield reading(lambda: in_batches(blocks()))


CASES = [
    Case(
        "raw_tsv",
        "Raw TSV to model-ready batches",
        (
            Contender("ours", lambda setting: ours_in_process(_file(setting))),
            Contender("PyArrow", _pyarrow),
            Contender("Polars", _polars, uses_peers=True),
        ),
        (Target(("PyArrow", "Polars"), must=3, aim=6),),
        prepare=_file,
        per_core=True,
    )
]
