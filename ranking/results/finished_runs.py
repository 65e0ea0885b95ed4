"""Finished runs of any release, as a comparison reads them."""

import json
import math
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import yaml

from ranking.core.config.settings import Config
from ranking.core.config.typed import build, flatten
from ranking.core.errors import ConfigError, DataError
from ranking.core.system.storage import Location
from ranking.results.changed_settings import effective_settings
from ranking.results.provenance import Provenance
from ranking.results.scores import Scores

# What decides which rows are cut from the training files, and which are made up.
_HELD_OUT_BY = ("data.split", "data.split_seed", "data.max_rows", "data.test_fraction")
_MADE_BY = ("data.synthetic.", "features.num_dense", "features.num_sparse", "features.vocab_sizes")


@dataclass(frozen=True)
class Run:
    folder: Location
    settings: dict[str, Any]  # by dotted key, as stored
    effective: dict[str, Any]  # those that apply, with defaults for any that the run predates
    metrics: dict[str, Any]
    files: dict[str, list[tuple[str, int, int | None]]]  # by split: path, rows and clicks
    provenance: Provenance

    @cached_property
    def scored_rows(self) -> int | None:
        """A checksum of the evaluation rows' numbers, labels and weights."""
        scores = Scores.read(self.folder)
        if scores is None:
            return None
        return zlib.crc32(b"".join(c.tobytes() for c in (scores.row, scores.label, scores.weight)))

    def read_the_same(self, other: "Run", split: str) -> bool:
        """Of a split's files: by their content, or for an earlier release's run by their counts."""
        ours, theirs = (run.provenance.data_checksums.get(split) for run in (self, other))
        if ours and theirs:
            return ours == theirs
        return self.files.get(split) == other.files.get(split)

    def scored_the_same(self, other: "Run", split: str) -> bool:
        """Whether the metrics of a split, which both have, are of the same rows."""
        ours, theirs = self.metrics[split], other.metrics[split]
        if ours["rows"] != theirs["rows"]:
            return False
        if split == "eval" and None not in (self.scored_rows, other.scored_rows):
            return self.scored_rows == other.scored_rows
        if not math.isclose(_label_entropy(ours), _label_entropy(theirs), rel_tol=1e-9):
            return False
        shares = [run.effective.get("data.test_from_eval") for run in (self, other)]
        if split == "test" and any(shares):
            return all(shares) and self.scored_the_same(other, "eval")
        has_own_files = split in self.files or split in other.files
        source = split if has_own_files else "train"
        # A checksum is of the columns in use, which may differ for the same rows.
        is_same_source = self.files.get(source) == other.files.get(source)
        if not (is_same_source or self.read_the_same(other, source)):
            return False
        keys = _HELD_OUT_BY if self.files else _MADE_BY
        return has_own_files or all(
            self.effective.get(key) == other.effective.get(key)
            for key in self.effective | other.effective
            if key.startswith(keys)
        )


def _label_entropy(scores: dict[str, Any]) -> float:
    """It follows from the labels and weights alone."""
    return scores["log_loss"] / scores["normalized_entropy"] if scores["normalized_entropy"] else 0


def open_runs(path: str) -> list[Run]:
    """A run, or the finished runs in a folder of them, such as a sweep's."""
    folder = Location.of(path)
    try:
        if not folder.is_folder():
            raise ConfigError(f"{folder} is not a folder. Give the folders of finished runs.")
        if (folder / "config.yaml").exists():
            return [_open_run(folder)]
        inner = [c for c in folder.children() if c.is_folder() and (c / "metrics.json").exists()]
        if not inner:
            raise ConfigError(f"{folder} holds no run. Give the folders of finished runs.")
        inner.sort(key=lambda run: run.name.zfill(20) if run.name.isdecimal() else run.name)
        return [_open_run(run) for run in inner]
    except OSError as error:
        raise ConfigError(f"cannot read {folder}: {error}") from None


def _open_run(folder: Location) -> Run:
    remedy = "repeat the run's command with resume=true."
    if not (folder / "metrics.json").exists():
        raise ConfigError(f"{folder} has not finished. Wait for it, or {remedy}")
    try:
        config = yaml.safe_load((folder / "config.yaml").read_bytes())
        settings, files = flatten(config), _files(folder / "data.json")
        metrics = json.loads((folder / "metrics.json").read_bytes())
        is_sound = "seed" in settings and {"framework", "model", "train", "eval"} <= metrics.keys()
    except (ValueError, AttributeError, TypeError, KeyError, yaml.YAMLError):
        is_sound = False
    if not is_sound:
        raise DataError(
            f"config.yaml, metrics.json or data.json in {folder} is damaged.\n"
            f"To write them again, {remedy}"
        )
    try:
        effective = effective_settings(build(Config, config))
    except ConfigError:  # of a later release, whose keys may all apply
        effective = settings
    return Run(folder, settings, effective, metrics, files, Provenance.read(folder))


def _files(report: Location) -> dict[str, list[tuple[str, int, int | None]]]:
    scans = json.loads(report.read_bytes()) if report.exists() else {}
    return {
        split: [(file["path"], file["rows"], file["clicks"]) for file in scan["files"]]
        for split, scan in scans.items()
    }
