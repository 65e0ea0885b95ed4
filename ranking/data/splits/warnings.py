"""What makes the evaluation or test rows a doubtful judge of the training rows."""

import math
from dataclasses import replace

import numpy as np

from ranking.core.checkpoint.files import MANIFEST, Checkpoint
from ranking.data.encoding.choice import automatic_transform
from ranking.data.encoding.same_kind import position_warnings
from ranking.data.loading.split import Split
from ranking.data.scan.scan import Scan
from ranking.data.scan.statistics import SAMPLED_ROWS
from ranking.data.sources import first_rows
from ranking.data.splits.splits import Splits

_END_ROWS = 32
_TITLES = {"eval": "evaluation", "test": "test"}


def split_warnings(splits: Splits) -> list[str]:
    train, warnings = splits.train_scan, []
    if train is None:
        return []
    found = {f.file: f.reader.detected for scan in splits.scans.values() for f in scan.files}
    warnings += position_warnings(splits.encoding, found)
    for name, title in _TITLES.items():
        split, scan = getattr(splits, name), splits.scans.get(name)
        if split and scan:
            warnings += _about_files(splits, train, split, scan, title)
    if (splits.eval and not splits.eval_scan) or (splits.test and not splits.test_scan):
        if splits.is_prepared and splits.encoding.vocabulary:
            warnings.append(
                "the vocabulary has counted the held-out rows too. Hold them out in prepare."
            )
        if _repeats_rows(splits, train):
            warnings.append(
                "held-out rows repeat rows that are trained on, so the AUC will flatter."
            )
    return warnings


def unseen_change_warnings(splits: Splits, checkpoint: Checkpoint) -> list[str]:
    """Where only the first rows are scanned, only a file's time can show that others changed."""
    saved_at = (checkpoint.folder / MANIFEST).info().mtime_ns or 0
    newer = [
        file
        for scan in splits.scans.values()
        if not scan.statistics.is_complete
        for file in scan.snapshot.newer_than(saved_at)
    ]
    return [
        f"{file} was written after the run's checkpoint, and only its first rows and their "
        "number were compared with what the run read."
        for file in newer[:1]
    ]


def _about_files(splits: Splits, train: Scan, split: Split, held: Scan, title: str) -> list[str]:
    warnings = []
    trained = Split(first_rows(train.source(), splits.kept_rows), splits.train.encoding)
    digests = {file.index.statistics.digest for file in train.files if file.rows}
    paths = {file.file for file in train.files}
    shared = [f for f in held.files if f.index.statistics.digest in digests or f.file in paths]
    if (
        shared
        or _share_rows(train, range(splits.kept_rows), held, range(split.source.rows))
        or _share_an_end(trained, split)
    ):
        place = f" of {(shared or held.files)[0].file}" if shared or len(held.files) == 1 else ""
        warnings.append(f"{title} rows{place} are trained on too, so the AUC will flatter.")
    if train.detected.columns.weight is not None and held.detected.columns.weight is None:
        warnings.append(f"the {title} rows have no weight column, so each has weight 1.")
    are_alike = (
        train.detected.encoded == held.detected.encoded
        and split.encoding.dense_transform == splits.train.encoding.dense_transform
    )
    logged = {
        automatic_transform(scan.statistics, encoded=True) == "none" for scan in (train, held)
    }
    if are_alike and splits.encoding.encoded and len(logged) == 2:
        warnings.append(
            "dense values look like counts on one side of the split, and logged on the other."
        )
    return warnings


def _repeats_rows(splits: Splits, train: Scan) -> bool:
    if splits.drawn_by is None:
        return _share_rows(
            train, range(splits.kept_rows), train, range(splits.kept_rows, 2**63 - 1)
        )
    # A draw parts equal rows by chance, so it is their number that tells. By nature, no more than
    # 1/e of all rows occur just twice.
    _, counts = np.unique(train.statistics.row_sample[:, 0], return_counts=True)
    return bool(counts[counts == 2].sum() > counts.sum() / 2)


def _share_rows(train: Scan, trained: range, held: Scan, scored: range) -> bool:
    """Whether more rows are on both sides than chance explains, by the scans' samples.

    A log repeats some rows by nature. Of those that occur just twice, the two sides then get
    theirs at random, so the pairs within training say how many pairs across to expect.
    """
    samples = [scan.statistics.row_sample for scan in (train, held)]
    full = [sample[:, 0].max() for sample in samples if len(sample) == SAMPLED_ROWS]
    limit = min(full, default=2**63 - 1)
    ours, theirs = (
        hashes[(hashes < limit) & (rows >= wanted.start) & (rows < wanted.stop)]
        for (hashes, rows), wanted in zip((s.T for s in samples), (trained, scored), strict=True)
    )
    if not (len(ours) and len(theirs)):
        return False
    _, places, counts = np.unique(np.r_[ours, theirs], return_inverse=True, return_counts=True)
    in_training = np.bincount(places[: len(ours)], minlength=len(counts))[counts == 2]
    ratio = 2 * len(theirs) / len(ours)
    expected = ratio * (np.count_nonzero(in_training == 2) + 1)
    spread = math.sqrt(expected * (1 + ratio))
    return bool(np.count_nonzero(in_training == 1) > 1.5 * expected + 4 * spread + 2)


def _share_an_end(train: Split, held: Split) -> bool:
    """A copy of the first or last few rows, which the samples of a large file would miss."""
    count = min(_END_ROWS, train.source.rows, held.source.rows)

    def rows(split: Split, is_last: bool) -> list[np.ndarray]:
        numbers = np.arange(count) + (split.source.rows - count if is_last else 0)
        batch = replace(split, encoding=split.encoding.unexpanded()).take(numbers)
        return [batch["label"], batch["dense"], batch["ids"].ravel()]

    return count >= _END_ROWS // 4 and any(
        all(map(np.array_equal, rows(train, is_last), rows(held, is_last)))
        for is_last in (False, True)
    )
