"""Runs and prepared folders of version 1, to which the number 17 and the text 17 are two tokens.

They did not store which of the two they saw. Where rows can be read either way, the ids that
training met show whether the reading is the wrong one.
"""

import functools
import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ranking.core.checkpoint import Checkpoint
from ranking.core.errors import DataError
from ranking.core.state import StateTensor
from ranking.core.storage import Location
from ranking.data.encoding import Encoding, Origin
from ranking.data.formats.arrow_cells import to_tokens
from ranking.data.formats.columns import Columns, position_names
from ranking.data.formats.reader import Detected
from ranking.data.later_rows import feature_namer
from ranking.data.rows import RawRows
from ranking.data.scan import Scan
from ranking.data.steps import Split
from ranking.data.vocabulary import FIRST_ID

MetIds = Callable[[int], np.ndarray | None]  # a feature -> bool [rows of its table], if known

_SHARD = re.compile(r"/(train|eval)/part-\d{5,}\.\w+(\?.*)?$")
_NOT_A_HEADING = re.compile(r"member \d+|.*\[\d+\]|.*\.npy")
_POSITION = re.compile(r"column (\d+)")
_SAMPLED_ROWS, _TRAINING_ROWS, _TOKENS_TO_JUDGE = 1024, 16_384, 16
_MOST_TABLE_ROWS = 2**21
_BOOLEANS = (("False", "True"), ("false", "true"), ("FALSE", "TRUE"))


def encoding_of(checkpoint: Checkpoint) -> Encoding:
    """One of version 1 is completed from the run's `data.json`, where that is still there."""
    description = checkpoint.manifest["run"]["encoding"]
    encoding = Encoding.from_description(description, checkpoint.attachment)
    if "rule" in description:
        return encoding
    report = scan_reports(checkpoint.folder.parent.parent).get("train")
    if report and is_of_shards(report):
        return replace(encoding, missing_is_zero=encoding.dense_transform == "none")
    is_text = report and report["format"] == "tsv"
    origin = Origin(report and _columns_in(report), had_rounded_tokens=not is_text)
    return replace(encoding, rule="v1_text" if is_text else "v1", origin=origin)


def scan_reports(run_dir: Location) -> dict[str, Any]:
    file = run_dir / "data.json"
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (ValueError, TypeError):
        raise DataError(f"{file} is damaged.\nRestore it, or delete it.") from None


def is_of_shards(report: dict[str, Any]) -> bool:
    return bool(report["encoded"] and _SHARD.search(report["files"][0]["path"]))


def _columns_in(report: dict[str, Any]) -> Columns | None:
    if not report["sparse"]:
        return None
    dense, sparse = ([feature["name"] for feature in report[kind]] for kind in ("dense", "sparse"))
    if any(map(_NOT_A_HEADING.fullmatch, dense + sparse)):
        return None
    roles = [report[f"{role}_column"] for role in ("label", "weight", "id")]
    names = tuple(filter(None, (*roles, *dense, *sparse, *report["ignored_columns"])))
    is_named = not all(map(_POSITION.fullmatch, names))
    names = names if is_named else position_names(len(names))
    label, weight, row_id = (names.index(name) if name else None for name in roles)
    dense_at, sparse_at = (tuple(map(names.index, kind)) for kind in (dense, sparse))
    columns = Columns(names, label, weight, row_id, dense_at, sparse_at)
    return replace(columns, is_named=is_named, is_ordered=not is_named)


def met_by_checkpoint(checkpoint: Checkpoint, encoding: Encoding) -> MetIds:
    """An optimizer's state is still what it began as, in the rows that no batch has used."""

    @functools.cache
    def met(feature: int) -> np.ndarray | None:
        rows = encoding.vocab_sizes[feature]
        shapes = checkpoint.manifest["shapes"]
        names = [f"embeddings.{feature}:{slot}" for slot in ("accumulator", "variance")]
        name = next((name for name in names if name in shapes), None)
        if name is None or rows > _MOST_TABLE_ROWS:
            return None
        state = np.empty(shapes[name], np.float32)
        checkpoint.load({name: StateTensor.of_array(state)})
        return np.asarray((state > state.min()).reshape(rows, -1).any(axis=1))

    return met


def met_by_split(split: Split) -> MetIds:
    """By its first rows."""
    reading = replace(split.encoding, bag_sizes=None, expansion=None)

    @functools.cache
    def ids() -> list[np.ndarray]:
        rows = split.source.read(0, min(split.source.rows, _TRAINING_ROWS))
        return replace(rows, tokens=reading.ids_of(rows)).tokens_by_feature()

    def met(feature: int) -> np.ndarray:
        return np.isin(np.arange(reading.vocab_sizes[feature]), ids()[feature])

    return met


def check_scan(encoding: Encoding, scan: Scan, met: MetIds, is_foreign_text: bool = False) -> None:
    """Of the first file of each format."""
    if not _applies(encoding):
        return
    firsts = {file.reader.detected.format: file for file in reversed(scan.files) if file.rows}
    for file in firsts.values():
        rows = file.read(0, min(file.rows, _SAMPLED_ROWS))
        check_rows(encoding, file.file, file.reader.detected, rows, met, is_foreign_text)


def check_rows(
    encoding: Encoding,
    source: object,
    detected: Detected,
    rows: RawRows,
    met: MetIds,
    is_foreign_text: bool = False,
) -> None:
    """With `is_foreign_text`, numbers in a text file pass only if training has met them."""
    if not _applies(encoding):
        return
    for feature, tokens in enumerate(rows.slice(0, _SAMPLED_ROWS).tokens_by_feature()):
        is_doubted = is_foreign_text and feature in detected.spelled_numbers
        # One unseen token can meet another's row by chance.
        can_judge = len(tokens) >= _TOKENS_TO_JUDGE and (tokens != tokens[0]).any()
        known = (
            _known(encoding, feature, met) if len(tokens) and (can_judge or is_doubted) else None
        )
        if known is not None:
            others = _other_readings(tokens)
            own, *shares = (known[_ids(encoding, feature, each)] for each in (tokens, *others))
            differ = [other != tokens for other in others]
            is_doubted &= own.mean() < 0.9
            is_doubted |= any(
                own[at].mean() < 0.5 and share[at].mean() > own[at].mean() + 0.4
                for share, at in zip(shares, differ, strict=True)
                if at.sum() >= _TOKENS_TO_JUDGE
            )
        if is_doubted:
            raise DataError(
                f"{source}: {feature_namer(detected)(feature)} is not stored as it was for "
                "training, and to the release that encoded those rows, 17 and '17' are different "
                "tokens, as are True and 'True'.\nGive the column the type that it had, or train "
                "or prepare anew, after which any type will do."
            )


def _applies(encoding: Encoding) -> bool:
    return encoding.rule != "plain" and not encoding.encoded


def _known(encoding: Encoding, feature: int, met: MetIds) -> np.ndarray | None:
    """The ids that only a token from training is likely to have."""
    if encoding.vocabulary:
        return np.arange(encoding.vocab_sizes[feature]) >= FIRST_ID
    known = met(feature)
    return known if known is not None and known.mean() < 0.5 else None


def _other_readings(tokens: np.ndarray) -> list[np.ndarray]:
    """The tokens, had numbers been stored as text, or text as numbers."""
    distinct, places = np.unique(tokens, return_inverse=True)
    digits = [f"{token:x}" for token in distinct.tolist()]
    readings = []
    if all(map(str.isdecimal, digits)):
        readings.append(np.array(list(map(int, digits))))
    readings.append(to_tokens(pa.array(distinct), False, "v1_text"))
    for spellings in _BOOLEANS:
        words = to_tokens(pa.array(spellings, pa.binary()), False, "v1")
        if distinct[-1] <= 1:
            readings.append(words[distinct])
        elif np.isin(distinct, words).all():
            readings.append((distinct == words[1]).astype(np.int64))
    return [reading[places] for reading in readings]


def _ids(encoding: Encoding, feature: int, tokens: np.ndarray) -> np.ndarray:
    rows = RawRows.empty(1, 0, len(encoding.vocab_sizes), 0)
    rows.lengths[:] = 0
    rows.lengths[0, feature] = len(tokens)
    return replace(encoding, bag_sizes=None, expansion=None).ids_of(replace(rows, tokens=tokens))
