"""Model Garden's preprocessed text to batches."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import logs
from benchmarks.case import Case, Contender, Setting, Target, Work
from benchmarks.reading import BATCH_SIZE, ours_in_process, reading


def _file(setting: Setting) -> Path:
    return logs.encoded_tsv(setting, 4096 if setting.quick else 524_288)


def _tf_data(setting: Setting) -> Iterator[Work]:
    import tensorflow as tf

    defaults = [0.0] * (1 + logs.NUM_DENSE) + [0] * logs.NUM_SPARSE

    def parse(lines: Any) -> dict[str, Any]:
        label, *cells = tf.io.decode_csv(lines, defaults, "\t", use_quote_delim=False)
        dense, ids = tf.stack(cells[: logs.NUM_DENSE], 1), tf.stack(cells[logs.NUM_DENSE :], 1)
        return {"label": label, "dense": dense, "ids": tf.maximum(ids, 0)}

    lines = tf.data.TextLineDataset(str(_file(setting)), buffer_size=1 << 20)
    dataset = lines.batch(BATCH_SIZE).map(parse)
    yield reading(lambda: dataset)


CASES = [
    Case(
        "encoded_tsv",
        "Encoded TSV to batches",
        (
            Contender("ours", lambda setting: ours_in_process(_file(setting))),
            Contender("tf.data", _tf_data),
        ),
        (Target(("tf.data",), must=6, aim=12),),
        prepare=_file,
        per_core=True,
    )
]
