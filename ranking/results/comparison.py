"""Finished runs beside each other: their figures, the settings that differ, and AUC differences."""

import json
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import yaml

from ranking.core.config.typed import flatten
from ranking.core.errors import ConfigError, DataError
from ranking.core.system.storage import Location
from ranking.results.paired_auc import CONFIDENCE, auc_difference
from ranking.results.scores import SCORES_FILE, Scores

_NOT_SETTINGS = ("run_dir", "resume")


@dataclass(frozen=True)
class Run:
    folder: Location
    settings: dict[str, Any]  # by dotted key
    metrics: dict[str, Any]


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
        settings = flatten(yaml.safe_load((folder / "config.yaml").read_bytes()))
        metrics = json.loads((folder / "metrics.json").read_bytes())
        is_sound = {"framework", "model", "train", "eval"} <= metrics.keys()
    except (ValueError, AttributeError, yaml.YAMLError):
        is_sound = False
    if not is_sound:
        raise DataError(
            f"config.yaml or metrics.json in {folder} is damaged.\nTo write them again, {remedy}"
        )
    return Run(folder, settings, metrics)


def compare_runs(runs: Sequence[Run]) -> dict[str, Any]:
    """As `compare` writes it. Each AUC difference is from the first run."""
    names, baseline = _short_names(runs), Scores.read(runs[0].folder)
    keys = dict.fromkeys(key for run in runs for key in run.settings if key not in _NOT_SETTINGS)
    values = {key: [run.settings.get(key) for run in runs] for key in keys}
    return {
        "runs": [
            {"name": name, "run_dir": str(run.folder), "metrics": run.metrics}
            for name, run in zip(names, runs, strict=True)
        ],
        "settings": {key: row for key, row in values.items() if _differ(row)},
        "confidence": CONFIDENCE,
        "auc_differences": [
            {"run": name, "baseline": names[0], **_difference(runs[0], baseline, run)}
            for name, run in zip(names[1:], runs[1:], strict=True)
        ],
    }


def _differ(values: Sequence[Any]) -> bool:
    return any(value != values[0] for value in values)


def _short_names(runs: Sequence[Run]) -> list[str]:
    paths = [run.folder.path.lstrip("/") for run in runs]
    shared = posixpath.commonpath([posixpath.dirname(path) for path in paths])
    if any(run.folder.name.isdecimal() for run in runs):  # a sweep's jobs
        shared = posixpath.dirname(shared)
    return [path.removeprefix(shared).lstrip("/") for path in paths]


def _difference(first: Run, baseline: Scores | None, run: Run) -> dict[str, Any]:
    unknown = dict.fromkeys(("same_rows", "rows", "difference", "standard_error", "low", "high"))
    scores = Scores.read(run.folder)
    if baseline is None or scores is None:
        lacking = run if scores is None else first
        lack = f"has no {SCORES_FILE}" if lacking.metrics["eval"] else "was not evaluated"
        return unknown | {"reason": f"{lacking.folder.name} {lack}"}
    if not all(
        np.array_equal(getattr(baseline, name), getattr(scores, name))
        for name in ("row", "label", "weight")
    ):
        reason = "they were evaluated on different rows, so their AUCs cannot be compared"
        return unknown | {"same_rows": False, "reason": reason}
    known = unknown | {"same_rows": True, "rows": len(scores.row)}
    paired = auc_difference(scores.label, scores.weight, baseline.logit, scores.logit)
    if paired is None:
        return known | {"reason": "the rows lack two clicks, or two non-clicks"}
    return known | vars(paired) | {"reason": None}
