"""What a scan found, as facts and as warnings."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ranking.data.formats.columns.roles import listed
from ranking.data.scan.indexed_file import IndexedFile
from ranking.data.scan.scan import Scan
from ranking.data.scan.statistics import Statistics

_DAY = re.compile(r"day_(\d+)")
_MIN_ROWS_TO_JUDGE = 100


def describe_scan(scan: Scan) -> str:
    detected, statistics, files = scan.detected, scan.statistics, len(scan.files)
    rate, ignored = _click_facts(scan.files)["click_rate"], _ignored_columns(scan)
    click = detected.columns.spelling.click
    noun = "file" if files == 1 else "files"
    facts = (
        f"{statistics.rows:,} rows in {files:,} {detected.format} {noun}",
        "" if rate is None else f"{rate:.1%} clicks",
        "" if _labelled(scan.files) else "no label",
        "encoded ids" if detected.encoded else "raw tokens",
        detected.details,
        "" if click is None else f"{click!r} as the click",
        f"ignoring {listed(ignored)}" if ignored else "",
    )
    return ", ".join(filter(None, facts))


def scan_report(scan: Scan) -> dict[str, Any]:
    """As `inspect` writes it. What a scan of headers alone did not count is None."""
    detected, statistics = scan.detected, scan.statistics
    columns, rows = detected.columns, statistics.rows

    def name_of(column: int | None) -> str | None:
        return None if column is None else columns.names[column]

    def names(positions: tuple[int, ...], count: int) -> list[str]:
        if len(positions) == count:
            return [columns.names[position] for position in positions]
        return [f"{columns.names[positions[0]]}[{index}]" for index in range(count)]

    num_dense = len(statistics.dense_min)
    widths = zip(columns.dense, columns.widths(num_dense), strict=True)
    missing, highest = _dense_facts(statistics)
    dense = [
        {"name": name, "missing_share": absent / rows, "min": _finite(low), "max": _finite(high)}
        for name, absent, low, high in zip(
            [name for at, width in widths for name in names((at,), width)],
            missing.tolist(),
            statistics.dense_min.tolist(),
            highest.tolist(),
            strict=True,
        )
    ]
    cardinalities = np.minimum(statistics.cardinalities(), statistics.tokens).tolist()
    fewest, most = statistics.bag_min, statistics.bag_max
    if columns.spelling.bag_separator:  # a feature without bags has a missing token
        fewest, most = np.maximum(fewest, most <= 1), np.maximum(most, 1)
    sparse = [
        {
            "name": name,
            "missing_share": int(statistics.sparse_missing[at]) / rows,
            "cardinality": cardinalities[at],
            "max_id": int(statistics.token_max[at])
            if detected.encoded and cardinalities[at]
            else None,
            "bag_sizes": [int(fewest[at]), int(most[at])],
        }
        for at, name in enumerate(names(columns.sparse, len(cardinalities)))
    ]
    return {
        "format": detected.format,
        "rows": rows,
        **_click_facts(scan.files),
        "skipped_rows": scan.skipped_rows,
        "encoded": detected.encoded,
        "details": detected.details,
        "label_column": name_of(columns.label),
        "weight_column": name_of(columns.weight),
        "id_column": name_of(columns.id),
        "ignored_columns": _ignored_columns(scan),
        "files": [
            {"path": str(file.file), "rows": file.rows, **_click_facts([file])}
            for file in scan.files
        ],
        "dense": dense if statistics.is_complete else None,
        "sparse": sparse if statistics.is_complete else None,
        "warnings": scan_warnings(scan),
        "skipped": scan.faults(),
    }


def scan_warnings(scan: Scan) -> list[str]:
    warnings = []
    if faults := scan.faults():
        warnings.append(f"{scan.skipped_rows:,} bad rows are left out. The first: {faults[0]}.")
    rewritten = [file for file in scan.files if file.index.findings.rewritten_tokens]
    if rewritten:
        count, first = sum(f.index.findings.rewritten_tokens for f in rewritten), rewritten[0]
        form, cause = "are floats too large to be exact", "They have lost digits"
        if first.reader.detected.is_text:
            form, cause = "read like 2.42E+05", "A spreadsheet took them for numbers"
        warnings.append(
            f"{count:,} tokens {form}, the first in {first.file}, "
            f"{first.index.findings.first_rewritten}. {cause}; "
            "they cannot be restored, and count as the numbers that they now are."
        )
    doubted = [file for file in scan.files if file.reader.detected.doubts]
    warnings += [f"{f.file}: {doubt}." for f in doubted[:1] for doubt in f.reader.detected.doubts]
    unlabelled = [file for file in scan.files if not _labelled([file])]
    if 0 < len(unlabelled) < len(scan.files):
        warnings.append(f"{unlabelled[0].file} has no label, while other files have.")
    rate = _click_facts(scan.files)["click_rate"]
    if rate in (0, 1):
        warnings.append(f"every label is {int(rate)}.")
    elif one_class := [
        str(file.file)
        for file in scan.files
        if file.rows >= 10 * _MIN_ROWS_TO_JUDGE and _click_facts([file])["click_rate"] in (0, 1)
    ]:
        warnings.append(
            f"the labels are all alike in {len(one_class)} files, first {one_class[0]}."
        )
    return warnings + _about_days(scan) + _about_copies(scan) + _about_features(scan)


def _about_days(scan: Scan) -> list[str]:
    matches = (_DAY.findall(file.file.path) for file in scan.files)
    days = sorted({int(found[-1]) for found in matches if found})
    gaps = [(one + 1, other - 1) for one, other in pairwise(days) if other - one > 1]
    named = [f"day_{low} to day_{high}" if high > low else f"day_{low}" for low, high in gaps]
    if not gaps:
        return []
    return [f"missing between day_{days[0]} and day_{days[-1]}: {', '.join(named)}."]


def _about_copies(scan: Scan) -> list[str]:
    seen: dict[int, IndexedFile] = {}
    for file in scan.files:
        other = seen.setdefault(file.index.statistics.digest, file)
        if other is not file and file.rows >= _MIN_ROWS_TO_JUDGE:
            return [f"{other.file} and {file.file} hold the same rows, so those count twice."]
    return []


def _about_features(scan: Scan) -> list[str]:
    statistics, columns = scan.statistics, scan.detected.columns
    missing = [*_dense_facts(statistics)[0], *statistics.sparse_missing]
    positions = (*columns.dense, *columns.sparse)
    if statistics.rows < _MIN_ROWS_TO_JUDGE or len(positions) != len(missing):
        return []
    empty = [
        columns.names[at] for at, n in zip(positions, missing, strict=True) if n == statistics.rows
    ]
    return [f"no row has a value for {listed(empty)}."] if empty else []


def _dense_facts(statistics: Statistics) -> tuple[np.ndarray, np.ndarray]:
    """The missing values and the maximum of each feature, with -1 where that is a value."""
    values = np.where(statistics.has_lower_than_minus_one, statistics.dense_minus_ones, 0)
    highest = np.maximum(statistics.dense_max, np.where(values, -1, -np.inf))
    return statistics.dense_missing - values, highest


def _labelled(files: Sequence[IndexedFile]) -> list[IndexedFile]:
    return [file for file in files if file.reader.detected.columns.label is not None]


def _click_facts(files: Sequence[IndexedFile]) -> dict[str, Any]:
    counts = [file.index.statistics for file in _labelled(files)]
    if not counts or not all(count.is_complete for count in counts):
        return {"clicks": None, "click_rate": None}
    clicks, rows = sum(count.clicks for count in counts), sum(count.rows for count in counts)
    return {"clicks": clicks, "click_rate": clicks / rows if rows else None}


def _ignored_columns(scan: Scan) -> list[str]:
    columns = scan.detected.columns
    used = {columns.label, columns.weight, columns.id, *columns.dense, *columns.sparse}
    return [name or "an unnamed column" for at, name in enumerate(columns.names) if at not in used]


def _finite(value: float) -> float | None:
    return value if np.isfinite(value) else None
