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

from ranking.core.checkpoint.files import Checkpoint
from ranking.core.checkpoint.state import StateTensor
from ranking.core.config.settings import Config
from ranking.core.errors import DataError
from ranking.core.system.storage import Location
from ranking.data.encoding.encoding import Encoding, Origin
from ranking.data.encoding.later_rows import feature_namer
from ranking.data.encoding.vocabulary import FIRST_ID
from ranking.data.formats.arrow_cells import to_tokens
from ranking.data.formats.columns.roles import Columns, are_positions, position_names
from ranking.data.formats.reader import Detected
from ranking.data.loading.steps import Split
from ranking.data.prepared.manifest import Manifest
from ranking.data.rows import RawRows
from ranking.data.scan.looks import Looks
from ranking.data.scan.scan import Scan

MetIds = Callable[[int], np.ndarray | None]  # a feature -> bool [rows of its table], if known

_SHARD = re.compile(r"/(train|eval)/part-\d{5,}\.\w+(\?.*)?$")
_SHARD_HEADING = re.compile(r"([IC]|column |(dense|sparse)-feature-)\d+")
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
    if report and is_of_shards(report, encoding):
        return replace(encoding, origin=Origin(had_rounded_tokens=True))
    is_text = report and report["format"] == "tsv"
    origin = Origin(report and _columns_in(report), had_rounded_tokens=not is_text)
    return replace(encoding, rule="v1_text" if is_text else "v1", origin=origin)


def scan_reports(run_dir: Location) -> dict[str, Any]:
    file = run_dir / "data.json"
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (ValueError, TypeError):
        raise DataError(f"{file} is damaged.\nRestore it, or delete it.") from None


def is_of_shards(report: dict[str, Any], encoding: Encoding) -> bool:
    """Version 1 did not say so, and other tools name their files as we do."""
    path = report["files"][0]["path"]
    if not (report["encoded"] and _SHARD.search(path)):
        return False
    if not encoding.encoded:
        return True
    if "://" not in path and Location.of(path).exists():
        return Manifest.find(Location.of(path).parent.parent) is not None
    features = (*(report["dense"] or ()), *(report["sparse"] or ()))
    has_our_names = all(_SHARD_HEADING.fullmatch(feature["name"]) for feature in features)
    is_complete = not any(feature["missing_share"] for feature in report["dense"] or ())
    return bool(features) and has_our_names and is_complete and not report["ignored_columns"]


def with_config(encoding: Encoding, config: Config) -> Encoding:
    """For version 1, with what its config shows of the training rows."""
    origin, data = encoding.origin, config.data
    if encoding.rule == "plain" or origin.looks:
        return encoding
    if data.encoded == "auto":  # so it took the features for tokens because some held words
        origin = replace(origin, looks=Looks(word_features=tuple(range(len(encoding.vocab_sizes)))))
    if origin.columns and origin.columns.is_ordered and are_positions(data.sparse_columns):
        origin = replace(origin, columns=replace(origin.columns, is_by_position=True))
    return replace(encoding, origin=origin)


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
    if not _applies(encoding) or (encoding.rule, detected.format) == ("v1_text", "tsv"):
        return
    for feature, tokens in enumerate(rows.slice(0, _SAMPLED_ROWS).tokens_by_feature()):
        is_doubted = is_foreign_text and feature in detected.spelled_numbers
        # One unseen token can meet another's row by chance.
        can_judge = len(tokens) >= _TOKENS_TO_JUDGE and (tokens != tokens[0]).any()
        known = _known(encoding, feature, met) if can_judge or is_doubted else None
        if known is not None and len(tokens):
            own = known[_ids(encoding, feature, tokens)]
            is_doubted = (is_doubted and own.mean() < 0.9) or any(
                _is_better_known(other, known[_ids(encoding, feature, other)], tokens, own, known)
                for other in _other_readings(tokens)
            )
        if is_doubted:
            raise DataError(
                f"{source}: {feature_namer(detected)(feature)} is not stored as it was for "
                "training, and to the release that encoded those rows, 17 and '17' are different "
                "tokens, as are True and 'True'.\nGive the column the type that it had, or train "
                "or prepare anew, after which any type will do."
            )


def _is_better_known(
    other: np.ndarray, is_met: np.ndarray, tokens: np.ndarray, own: np.ndarray, known: np.ndarray
) -> bool:
    """Whether training has met another reading of the tokens, and not theirs, beyond chance."""
    differs = other != tokens
    if differs.sum() < _TOKENS_TO_JUDGE or own[differs].mean() >= 0.5:
        return False
    distinct, share = len(np.unique(tokens[differs])), is_met[differs].mean()
    if min(np.ptp(each[differs]) for each in (tokens, other)) > 10 * distinct:
        return bool(share > own[differs].mean() + 0.4)
    # Up to ten new values of a counter, such as a day, can all read as old ones: 22 is 0x16.
    return bool(share >= 0.9 and (distinct > 10 or 2 * distinct >= known.sum()))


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
