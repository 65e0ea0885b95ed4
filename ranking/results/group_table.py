"""A comparison's groups as the cells of a table, for people and for spreadsheets."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from ranking.console.wording import caveats, setting
from ranking.results.groups import SPLITS, TESTED_METRICS

_METRICS = (*TESTED_METRICS, "normalized_entropy", "calibration")
_OF_A_DIFFERENCE = ("difference", "p_value", "reason")
_MOST_NAMES = 3


def table_lines(facts: Mapping[str, Any]) -> list[list[str]]:
    """The heads, and a line for each group. A column that no group has is left out."""
    groups = facts["groups"]
    columns = {
        "Model": [group["name"] for group in groups],
        "Runs": [_shortened(group["runs"]) for group in groups],
        "Seeds": [str(len(group["seeds"])) for group in groups],
        "Parameters": [f"{g['parameters']:,}" if g["parameters"] else "-" for g in groups],
    }
    for split in SPLITS:
        for metric, title in TESTED_METRICS.items():
            head = f"Test {title}" if split == "test" else title[0].upper() + title[1:]
            columns[head] = [_cell(facts, group, split, metric) for group in groups]
    kept = [
        [head, *cells] for head, cells in columns.items() if head == "Runs" or {*cells} != {"-"}
    ]
    return [list(line) for line in zip(*kept, strict=True)]


def table_notes(facts: Mapping[str, Any]) -> Iterator[str]:
    """What a reader of the table alone must know."""
    groups, differences = facts["groups"], facts["group_differences"]
    if any(len(group["seeds"]) > 1 for group in groups):
        yield "Mean ± sample standard deviation over seeds."
    if any(difference["exceeds_noise"] is not None for difference in differences):
        yield (
            "A * marks a difference from the first line that exceeds the seeds' noise "
            f"(Welch's t-test, p < {1 - facts['confidence']:.2f})."
        )
    for group in groups:
        for warning in group_warnings(facts, group):
            yield f"{group['name']}: {warning}"


def group_warnings(facts: Mapping[str, Any], group: Mapping[str, Any]) -> list[str]:
    found = list(group["warnings"])
    for difference in facts["group_differences"]:
        if difference["group"] == group["name"] and difference["same_rows"] is False:
            found.append(f"its {SPLITS[difference['split']]} rows are not those of the first line.")
    for run in facts["runs"]:
        if run["name"] in group["runs"]:
            found += caveats(run["metrics"])
    return list(dict.fromkeys(found))


def table_records(facts: Mapping[str, Any]) -> list[dict[str, Any]]:
    """For each group, every figure as a number in a column of its own."""
    records = []
    for group in facts["groups"]:
        record = {
            "model": group["name"],
            "runs": ", ".join(group["runs"]),
            "seeds": len(group["seeds"]),
            "parameters": group["parameters"],
        }
        for split in SPLITS:
            for metric in _METRICS:
                moments = _moments(group, split, metric)
                record |= {f"{split}_{metric}_{name}": value for name, value in moments.items()}
                if metric in TESTED_METRICS:
                    found = _difference(facts, group, split, metric)
                    record |= {f"{split}_{metric}_{k}": found.get(k) for k in _OF_A_DIFFERENCE}
        record["warnings"] = " ".join(group_warnings(facts, group))
        for key, value in group["settings"].items():
            record[key] = setting(value) if isinstance(value, list | bool) else value
        records.append(record)
    return records


def _cell(facts: Mapping[str, Any], group: Mapping[str, Any], split: str, metric: str) -> str:
    moments = _moments(group, split, metric)
    mean, std = moments["mean"], moments["std"]
    if std is None:
        return "-" if mean is None else f"{mean:.4f}"
    digits = min(8, max(4, -math.floor(math.log10(2 * std)))) if std else 4  # so it is not 0.0000
    mark = "*" if _difference(facts, group, split, metric).get("exceeds_noise") else ""
    return f"{mean:.{digits}f} ± {std:.{digits}f}{mark}"


def _moments(group: Mapping[str, Any], split: str, metric: str) -> dict[str, Any]:
    return (group[split] or {}).get(metric, {"mean": None, "std": None})


def _difference(
    facts: Mapping[str, Any], group: Mapping[str, Any], split: str, metric: str
) -> dict[str, Any]:
    wanted = (group["name"], split, metric)
    found = (
        d for d in facts["group_differences"] if (d["group"], d["split"], d["metric"]) == wanted
    )
    return next(found, {})


def _shortened(names: list[str]) -> str:
    return ", ".join(names if len(names) <= _MOST_NAMES else [names[0], "...", names[-1]])
