"""A run's encoding and scans, from its folder, with what version 1 did not store made good."""

import json
import re
from dataclasses import replace
from typing import Any

from ranking.core.checkpoint.files import Checkpoint
from ranking.core.config.settings import Config
from ranking.core.errors import DataError
from ranking.core.system.storage import Location
from ranking.data.encoding.encoding import Encoding, completed
from ranking.data.encoding.origin import Origin
from ranking.data.encoding.token_rule import rule_to_store
from ranking.data.formats.columns.roles import Columns, are_positions, position_names
from ranking.data.prepared.manifest import Manifest
from ranking.data.scan.profile import ValueProfile

_SHARD = re.compile(r"/(train|eval)/part-\d{5,}\.\w+(\?.*)?$")
_SHARD_HEADING = re.compile(r"([IC]|column |(dense|sparse)-feature-)\d+")
_NOT_A_HEADING = re.compile(r"member \d+|.*\[\d+\]|.*\.npy")
_POSITION = re.compile(r"column (\d+)")


def encoding_of(checkpoint: Checkpoint) -> Encoding:
    """Loads its vocabulary, which `encoding_description` does not."""
    return Encoding.from_description(encoding_description(checkpoint), checkpoint.attachment)


def encoding_description(checkpoint: Checkpoint) -> dict[str, Any]:
    """One of version 1 is completed from the run's `data.json`, where that is still there."""
    stored = checkpoint.manifest["run"]["encoding"]
    description = completed(stored)
    if "rule" in stored:
        return description
    report = scan_reports(checkpoint.folder.parent.parent).get("train")
    if not report or is_of_shards(report, stored["encoded"]):
        return description | {"origin": Origin(had_rounded_tokens=True).description()}
    rule = rule_to_store(description["rule"], [report["format"]])
    origin = Origin(_columns_in(report), had_rounded_tokens=rule != "v1_text")
    return description | {"rule": rule, "origin": origin.description()}


def scan_reports(run_dir: Location) -> dict[str, Any]:
    file = run_dir / "data.json"
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (ValueError, TypeError):
        raise DataError(f"{file} is damaged.\nRestore it, or delete it.") from None


def is_of_shards(report: dict[str, Any], takes_ids: bool) -> bool:
    """Version 1 did not say so, and other tools name their files as we do."""
    path = report["files"][0]["path"]
    if not (report["encoded"] and _SHARD.search(path)):
        return False
    if not takes_ids:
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
    if encoding.rule == "plain" or origin.profile:
        return encoding
    if data.encoded == "auto":  # so it took the features for tokens because some held words
        features = tuple(range(encoding.num_sparse))
        origin = replace(origin, profile=ValueProfile(word_features=features))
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
