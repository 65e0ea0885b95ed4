"""Generated click logs, and plain reference parsers that share no code with the product."""

import functools
import math
import re
from decimal import Context, Decimal

import numpy as np

MISSING_WORDS = {"", "na", "n/a", "nan", "null", "none", "\\n", "#n/a", "<na>"}


def raw_rows(count, seed=0, num_dense=13, num_sparse=26):
    """Rows of cells like Criteo's, whose label follows the first count and the first token."""
    random = np.random.default_rng(seed)
    counts = np.floor(random.lognormal(2, 2, (count, num_dense))).astype(int) - 3
    ranks = random.zipf(1.5, (count, num_sparse)) % 500
    tokens = (ranks * 2654435761 + np.arange(num_sparse) * 97531) % 2**32
    logits = 2.0 * (ranks[:, 0] % 2) + (counts[:, :1] > 5).sum(axis=1) - 2.5
    labels = random.random(count) < 1 / (1 + np.exp(-logits))
    absent = random.random((count, num_dense + num_sparse)) < 0.1
    rows = []
    for label, numbers, hashes, gaps in zip(labels, counts, tokens, absent, strict=True):
        cells = [*map(str, numbers), *(f"{token:08x}" for token in hashes)]
        cells = ["" if gap else cell for cell, gap in zip(cells, gaps, strict=True)]
        rows.append([str(int(label)), *cells])
    return rows


def encoded_rows(count, seed=0, num_dense=13, num_sparse=26, table=100):
    """Rows of Model Garden's TSV, where -1 is missing."""
    rows = []
    for label, *cells in raw_rows(count, seed, num_dense, num_sparse):
        dense = [repr(math.log1p(max(int(c), 0))) if c else "-1" for c in cells[:num_dense]]
        ids = [str(int(c, 16) % table) if c else "-1" for c in cells[num_dense:]]
        rows.append([label, *dense, *ids])
    return rows


def header(num_dense=13, num_sparse=26):
    dense = [f"I{number + 1}" for number in range(num_dense)]
    return ["label", *dense, *(f"C{number + 1}" for number in range(num_sparse))]


def as_text(rows, delimiter="\t", end="\n"):
    return "".join(delimiter.join(row) + end for row in rows)


def write_tsv(path, rows):
    path.write_text(as_text(rows))
    return path


def write_tfrecord(path, records, compression=None):
    """Written by TensorFlow, from dicts of lists whose first item gives the type."""
    import tensorflow as tf

    def feature(values):
        if values and isinstance(values[0], bytes):
            return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))
        if values and isinstance(values[0], float):
            return tf.train.Feature(float_list=tf.train.FloatList(value=values))
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values))

    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            features = tf.train.Features(feature={k: feature(v) for k, v in record.items()})
            writer.write(tf.train.Example(features=features).SerializeToString())
    return path


def garden_record(row, num_dense=13):
    """A row of `encoded_rows` in Model Garden's TFRecord layout. A cell may be a list of ids."""
    record = {"label": [int(row[0])]}
    for number, cell in enumerate(row[1:], 1):
        if number <= num_dense:
            record[f"dense-feature-{number}"] = [float(cell)]
        else:
            record[f"sparse-feature-{number}"] = cell if isinstance(cell, list) else [int(cell)]
    return record


@functools.cache
def parse_number(cell):
    """NaN where missing, None where it is no number."""
    if cell.lower() in MISSING_WORDS:
        return math.nan
    is_number = re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", cell)
    return float(cell) if is_number else None


@functools.cache
def parse_token(cell, encoded):
    """-1 where missing, None where it is no id."""
    if match := re.fullmatch(r"(-?[0-9]*)[.,]0+", cell):
        cell = match[1] or cell
    cell = {"true": "1", "false": "0"}.get(cell.lower(), cell)
    number = re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", cell)
    is_in_range = number and abs(int((number[2] or "e0")[1:])) <= 400
    if is_in_range and not re.fullmatch("[-+]?[0-9]+[eE][0-9]+", cell):
        cell = f"{Decimal(cell).normalize(Context(prec=99)):f}" if Decimal(cell) else "0"
    if cell.lower() in MISSING_WORDS or cell == "-1":
        return -1
    if encoded:
        return int(cell) if re.fullmatch("[0-9]+", cell) and int(cell) < 2**63 - 1 else None
    if re.fullmatch("[0-9a-fA-F]{1,15}", cell):
        return int(cell, 16)
    hashed = 0xCBF29CE484222325
    for byte in cell.encode("latin-1"):
        hashed = (hashed ^ byte) * 0x100000001B3 % 2**64
    return hashed >> 1


def parse_rows(rows, num_dense=13, encoded=False, marks_missing=True):
    """(labels, dense with NaN for missing, tokens with -1 for missing) of good rows.

    The readers leave Model Garden's dense -1 to the encoding; for them, `marks_missing` is false.
    """
    labels = np.array([float(row[0]) for row in rows], np.float32)
    dense = np.array([[parse_number(cell) for cell in row[1 : 1 + num_dense]] for row in rows])
    tokens = [[parse_token(cell, encoded) for cell in row[1 + num_dense :]] for row in rows]
    if encoded and marks_missing:
        dense[dense == -1] = np.nan
    with np.errstate(over="ignore"):
        return labels, dense.astype(np.float32), np.array(tokens, np.int64)
