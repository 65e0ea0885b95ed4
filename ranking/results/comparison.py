"""Finished runs beside each other: their figures, the settings that differ, and AUC differences."""

import posixpath
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ranking.results.changed_settings import PLACE_KEYS
from ranking.results.finished_runs import Run
from ranking.results.groups import compare_groups
from ranking.results.paired_auc import CONFIDENCE, auc_difference
from ranking.results.scores import SCORES_FILE, Scores


def compare_runs(runs: Sequence[Run]) -> dict[str, Any]:
    """As `compare` writes it. Each AUC difference is from the first run."""
    names, baseline = _short_names(runs), Scores.read(runs[0].folder)
    keys = dict.fromkeys(key for run in runs for key in run.settings if key not in PLACE_KEYS)
    values = {key: [run.settings.get(key) for run in runs] for key in keys}
    return {
        "runs": [
            {
                "name": name,
                "run_dir": str(run.folder),
                "metrics": run.metrics,
                "code": asdict(run.provenance)["code"],
            }
            for name, run in zip(names, runs, strict=True)
        ],
        "settings": {key: row for key, row in values.items() if _differ(row)},
        "confidence": CONFIDENCE,
        "auc_differences": [
            {"run": name, "baseline": names[0], **_difference(runs[0], baseline, run)}
            for name, run in zip(names[1:], runs[1:], strict=True)
        ],
        **compare_groups(runs, names),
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
    if first.scored_rows != run.scored_rows:
        reason = "they were evaluated on different rows, so their AUCs cannot be compared"
        return unknown | {"same_rows": False, "reason": reason}
    known = unknown | {"same_rows": True, "rows": len(scores.row)}
    paired = auc_difference(scores.label, scores.weight, baseline.logit, scores.logit)
    if paired is None:
        return known | {"reason": "the rows lack two clicks, or two non-clicks"}
    return known | vars(paired) | {"reason": None}
