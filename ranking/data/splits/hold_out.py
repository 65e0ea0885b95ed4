"""Takes the evaluation and test rows out of the training files, as `data.split` says."""

from typing import NamedTuple

from ranking.core.config.beyond_limits import refuse_beyond
from ranking.core.config.settings import DataConfig
from ranking.core.errors import ConfigError
from ranking.data.rows import Source
from ranking.data.scan.scan import Scan
from ranking.data.sources import Sliced, first_rows
from ranking.data.splits.drawn import draw_parts
from ranking.data.splits.lots import BarsLots, Lots, RandomLots

_MAX_BARS_ROWS = 250_000_000  # its shuffle holds five bytes for each


class Parts(NamedTuple):
    train: Source
    eval: Source | None
    test: Source | None
    drawn_by: str | None = None  # tells this draw from any other of the same files


def hold_out(scan: Scan, data: DataConfig, has_eval_files: bool) -> Parts:
    source = first_rows(scan.source(), data.max_rows)
    if data.split == "tail":
        parts = _from_the_end(source, *_counts(source.rows, data, has_eval_files))
    else:
        parts = _drawn(source, data, has_eval_files)
    return parts._replace(eval=parts.eval and first_rows(parts.eval, data.max_eval_rows))


def _from_the_end(source: Source, eval_rows: int, test_rows: int) -> Parts:
    """The test rows are the last, and the evaluation rows lie before them."""
    kept = source.rows - eval_rows - test_rows
    return Parts(
        first_rows(source, kept),
        Sliced(source, kept, eval_rows) if eval_rows else None,
        Sliced(source, kept + eval_rows, test_rows) if test_rows else None,
    )


def _drawn(source: Source, data: DataConfig, has_eval_files: bool) -> Parts:
    clicks = int(source.click_marks()[1][-1])
    class_rows = source.rows - clicks, clicks
    lots: Lots
    if data.split == "bars":
        _check_for_bars(class_rows)
        lots = BarsLots(data.split_seed, class_rows)
    else:
        lots = RandomLots(data.split_seed, class_rows, *_counts(source.rows, data, has_eval_files))
    train, evaluation, test = draw_parts(source, lots)
    drawn_by = f"{data.split} {data.split_seed} {train.rows}:{evaluation.rows}:{test.rows}"
    return Parts(
        train, evaluation if evaluation.rows else None, test if test.rows else None, drawn_by
    )


def _check_for_bars(class_rows: tuple[int, int]) -> None:
    remedy = "Use data.split=random."
    refuse_beyond(_MAX_BARS_ROWS, sum(class_rows), "data.split=bars would shuffle {} rows", remedy)
    if max(class_rows) < 3:
        raise ConfigError(
            f"data.split=bars leaves none of {sum(class_rows)} rows to train on. Give more rows."
        )


def _counts(rows: int, data: DataConfig, has_eval_files: bool) -> tuple[int, int]:
    """The evaluation and test rows that the keys ask for."""
    eval_rows = test_rows = 0
    if data.test is None and data.test_fraction:
        test_rows = _leaving_some(rows, round(rows * data.test_fraction), data, "test_fraction")
    if not has_eval_files and (data.eval_rows or data.eval_fraction):
        rest, key = rows - test_rows, "eval_rows" if data.eval_rows else "eval_fraction"
        # The fraction is of all rows, the test rows among them.
        total = rest / (1 if data.test else 1 - data.test_fraction)
        count = data.eval_rows or round(total * data.eval_fraction)
        eval_rows = _leaving_some(rest, count, data, key)
    return eval_rows, test_rows


def _leaving_some(rows: int, count: int, data: DataConfig, key: str) -> int:
    if max(1, count) >= rows:
        raise ConfigError(
            f"data.{key}={getattr(data, key)} of {rows} rows leaves none to train "
            f"on. Lower it, or give data.{key.partition('_')[0]}."
        )
    return max(1, count)
