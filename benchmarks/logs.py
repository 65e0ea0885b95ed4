"""Generated click logs in Criteo's shape, which are written once and kept."""

import gzip
import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from operator import methodcaller
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.case import Setting
from ranking.core.features import MLPERF_BAG_SIZES, MLPERF_VOCAB_SIZES

NUM_DENSE, NUM_SPARSE = 13, 26
TABLE_SIZES = tuple(min(size, 1_000_000) for size in MLPERF_VOCAB_SIZES)
HUGGING_FACE_GROUP_ROWS = 725_000
FRAPPE_SIZES = (957, 4082, 7, 7, 2, 3, 2, 9, 80, 233)
DENSE_KEYS = [f"dense-feature-{number}" for number in range(1, 14)]
SPARSE_KEYS = [f"sparse-feature-{number}" for number in range(14, 40)]

# Each column's share of empty cells and each count's size, roughly as in the Kaggle logs.
_DENSE_MISSING = (0.45, 0, 0.21, 0.22, 0.03, 0.22, 0.04, 0, 0.04, 0.45, 0.04, 0.77, 0.22)
_DENSE_LOG_MEANS = (0.5, 1.5, 2, 1.5, 7.5, 3.5, 1.3, 2, 3.6, 0, 0.6, 0, 1.6)
_SPARSE_MISSING = {2: 0.03, 3: 0.03, 5: 0.12, 11: 0.03, 15: 0.03, 18: 0.44, 19: 0.44, 20: 0.03}
_SPARSE_MISSING |= {21: 0.76, 23: 0.03, 24: 0.44, 25: 0.44}
_PIECE_ROWS = 32_768


def raw_tsv(setting: Setting, rows: int, part: int = 0) -> Path:
    """A label, 13 counts and 26 tokens of eight hex digits: about 240 bytes a row."""

    def write(file: BinaryIO) -> None:
        for table in _raw_tables(rows, part):
            _write_text(file, table.columns)

    return _kept(setting.folder / f"raw-{rows}-{part}.tsv", write)


def raw_tsv_parts(setting: Setting, rows: int, files: int) -> Path:
    """A folder with the lines of `raw_tsv`, shared equally among so many files."""
    folder = setting.folder / f"raw-{rows}-in-{files}"
    folder.mkdir(parents=True, exist_ok=True)
    with raw_tsv(setting, rows).open("rb") as lines:
        for number in range(files):
            text = list(islice(lines, rows // files))
            _kept(folder / f"part-{number:05}.tsv", methodcaller("writelines", text))
    return folder


def raw_parquet(setting: Setting, rows: int, group_rows: int = HUGGING_FACE_GROUP_ROWS) -> Path:
    """The same under Hugging Face's names, with Snappy and dictionaries, as Spark writes it."""

    def write(file: BinaryIO) -> None:
        pyarrow.parquet.write_table(pa.concat_tables(_raw_tables(rows)), file, group_rows)

    return _kept(setting.folder / f"raw-{rows}-{group_rows}.parquet", write)


def multi_hot_day(setting: Setting, rows: int) -> Path:
    """A folder with one day in MLPerf's layout, of 214 ids a row."""
    folder, random = setting.folder / f"mlperf-{rows}", np.random.default_rng(1)
    folder.mkdir(parents=True, exist_ok=True)

    def write(file: BinaryIO) -> None:
        label, counts, ids = (np.hstack(parts) for parts in zip(*_pieces(rows), strict=True))
        np.save(folder / "day_0_labels.npy", label.astype(np.int32)[:, None])
        np.save(folder / "day_0_dense.npy", np.ascontiguousarray(_logs(counts).T))
        bags: dict[str, Any] = {
            str(at): _bags(real, at, random).astype(np.int32) for at, real in enumerate(ids)
        }
        np.savez(file, **bags)

    return _kept(folder / "day_0_sparse_multi_hot.npz", write).parent


def frappe_shaped(setting: Setting) -> Path:
    """A folder of train.csv, valid.csv and test.csv, whose ids are numbered across the columns."""
    folder = setting.folder / ("frappe-quick" if setting.quick else "frappe")
    folder.mkdir(parents=True, exist_ok=True)
    firsts = np.cumsum((0, *FRAPPE_SIZES))
    effects = np.random.default_rng(0).normal(0, 0.7, firsts[-1])

    def write(rows: int, file: BinaryIO) -> None:
        random = np.random.default_rng(rows)
        ids = firsts[:-1] + (random.random((rows, 10)) ** 3 * FRAPPE_SIZES).astype(int)
        labels = random.logistic(size=rows) < effects[ids].sum(axis=1)
        header = ",".join(["label", *(f"field_{letter}" for letter in "abcdefghij")])
        np.savetxt(file, np.column_stack([labels, ids]), "%d", ",", header=header, comments="")

    for name, rows in {"train": 202_027, "valid": 57_722, "test": 28_860}.items():
        _kept(folder / f"{name}.csv", partial(write, rows // 10 if setting.quick else rows))
    return folder


def gzipped_tsv(setting: Setting, rows: int) -> Path:
    def write(file: BinaryIO) -> None:
        with raw_tsv(setting, rows).open("rb") as text, gzip.open(file, "wb", 6) as packed:
            shutil.copyfileobj(text, packed)

    return _kept(setting.folder / f"raw-{rows}.tsv.gz", write)


def encoded_tsv(setting: Setting, rows: int) -> Path:
    """Model Garden's layout: logarithms of the counts, and decimal ids with -1 for missing."""

    def write(file: BinaryIO) -> None:
        for label, counts, ids in _pieces(rows):
            _write_text(file, [pa.array(column) for column in (label, *_logs(counts), *ids)])

    return _kept(setting.folder / f"encoded-{rows}.tsv", write)


def multi_hot_tfrecord(setting: Setting, rows: int) -> Path:
    """Model Garden's layout, with MLPerf's 214 ids a row."""
    from ranking.data.formats.tfrecord.example_writer import encode_examples

    def write(file: BinaryIO) -> None:
        random = np.random.default_rng(1)
        for label, counts, ids in _pieces(rows):
            columns = {"label": label, **dict(zip(DENSE_KEYS, _logs(counts), strict=True))}
            for feature, key in enumerate(SPARSE_KEYS):
                bags = _bags(ids[feature], feature, random)
                columns[key] = pa.FixedSizeListArray.from_arrays(bags.ravel(), bags.shape[1])
            file.write(encode_examples(pa.table(columns)))

    return _kept(setting.folder / f"multi-hot-{rows}.tfrecord", write)


def _pieces(rows: int, part: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Labels [N], counts [13, N] with NaN for missing, and ids [26, N] with -1."""
    random = np.random.default_rng([0, part])
    sparse_missing = [_SPARSE_MISSING.get(feature, 0) for feature in range(NUM_SPARSE)]
    for start in range(0, rows, _PIECE_ROWS):
        size = min(_PIECE_ROWS, rows - start)
        counts = np.floor(random.lognormal(_DENSE_LOG_MEANS, 1.5, (size, NUM_DENSE)))
        counts = np.minimum(counts, 2**24)
        counts[random.random(size) < 0.1, 1] = -1
        counts[random.random(counts.shape) < _DENSE_MISSING] = np.nan
        # Zipf's law: an id is about as likely as 1 / its rank.
        ids = np.power(np.add(TABLE_SIZES, 1), random.random((size, NUM_SPARSE))).astype(int) - 1
        ids[random.random(ids.shape) < sparse_missing] = -1
        chance = 0.15 + np.where(ids[:, 5] > 0, 0.2, 0) + np.where(counts[:, 0] > 2, 0.1, 0)
        label = random.random(size) < chance
        yield label.astype(np.int64), counts.T, ids.T


def _raw_tables(rows: int, part: int = 0) -> Iterator[pa.Table]:
    for label, counts, ids in _pieces(rows, part):
        columns = {"label": pa.array(label, pa.int32())}
        for at, column in enumerate(counts):
            columns[f"integer_feature_{at + 1}"] = pa.array(column, pa.int32(), from_pandas=True)
        for at, column in enumerate(ids):
            columns[f"categorical_feature_{at + 1}"] = _tokens(column, at)
        yield pa.table(columns)


def _bags(real: np.ndarray, feature: int, random: np.random.Generator) -> np.ndarray:
    bags = random.integers(0, TABLE_SIZES[feature], (len(real), MLPERF_BAG_SIZES[feature]))
    bags[:, 0] = np.maximum(real, 0)
    return bags


def _logs(counts: np.ndarray) -> np.ndarray:
    return np.log1p(np.fmax(counts, 0)).astype(np.float32)


def _tokens(ids: np.ndarray, feature: int) -> pa.Array:
    scrambled = ((ids + (feature + 1 << 20)) * 0x9E3779B1).astype(">u4")
    digits = np.frombuffer(scrambled.tobytes().hex().encode(), "S8")
    return pa.array(digits, pa.binary(), mask=ids < 0).cast(pa.string())


def _write_text(file: BinaryIO, columns: list[pa.Array]) -> None:
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    pyarrow.csv.write_csv(pa.table(columns, list(map(str, range(len(columns))))), file, options)


def _kept(path: Path, write: Callable[[BinaryIO], None]) -> Path:
    if not path.exists():
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            with draft.open("wb") as file:
                write(file)
            draft.rename(path)
        finally:
            draft.unlink(missing_ok=True)
    return path
