"""Cuts the evaluation and test rows from the end of the training files."""

from typing import NamedTuple

from ranking.core.config.settings import DataConfig
from ranking.core.errors import ConfigError
from ranking.data.rows import Source
from ranking.data.scan.scan import Scan
from ranking.data.sources import Sliced, first_rows


class Parts(NamedTuple):
    train: Source
    eval: Source | None
    test: Source | None


def hold_out(scan: Scan, data: DataConfig, has_eval_files: bool) -> Parts:
    """The test rows are the last, and the evaluation rows lie before them."""
    train, evaluation, test = first_rows(scan.source(), data.max_rows), None, None
    if data.test is None and data.test_fraction:
        train, test = _cut(train, round(train.rows * data.test_fraction), data, "test_fraction")
    if not has_eval_files and (data.eval_rows or data.eval_fraction):
        # The fraction is of all rows, the test rows among them.
        total = train.rows / (1 if data.test else 1 - data.test_fraction)
        count = data.eval_rows or round(total * data.eval_fraction)
        train, tail = _cut(train, count, data, "eval_rows" if data.eval_rows else "eval_fraction")
        evaluation = first_rows(tail, data.max_eval_rows)
    return Parts(train, evaluation, test)


def _cut(source: Source, count: int, data: DataConfig, key: str) -> tuple[Source, Source]:
    kept = source.rows - max(1, count)
    if kept < 1:
        raise ConfigError(
            f"data.{key}={getattr(data, key)} of {source.rows} rows leaves none to train "
            f"on. Lower it, or give data.{key.partition('_')[0]}."
        )
    return first_rows(source, kept), Sliced(source, kept, source.rows - kept)
