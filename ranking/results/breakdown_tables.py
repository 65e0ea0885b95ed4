"""The tables of `evaluate`'s segments and importance, as the terminal and the page share them."""

from collections.abc import Mapping
from typing import Any

from ranking.console.terminal import Terminal
from ranking.console.wording import figure

Scores = Mapping[str, Any]

SEGMENT_HEADS = ("Rows", "AUC", "Log loss", "Normalized entropy", "Calibration")

_MOST_LINES = 40
_MOST_CHARACTERS = 60


def largest(segments: Mapping[str, Scores], count: int) -> dict[str, Scores]:
    """Those with the most rows first, but numbers and dates stay in their own order."""
    kept = sorted(segments, key=lambda value: -segments[value]["rows"])[:count]
    if not any(letter.isalpha() for value in kept for letter in value):
        kept = list(filter(set(kept).__contains__, segments))
    return {value: segments[value] for value in kept}


def shown_value(value: str) -> str:
    """On one line, and with nothing that a terminal would obey."""
    text = value if value.isprintable() else repr(value)
    if len(text) > _MOST_CHARACTERS:  # addresses often differ only at the end
        return f"{text[: _MOST_CHARACTERS // 2]}…{text[-_MOST_CHARACTERS // 2 :]}"
    return text or "(missing)"


def segment_cells(scores: Scores) -> list[str]:
    figures = (figure(scores[name]) for name in ("auc", "log_loss", "normalized_entropy"))
    return [f"{scores['rows']:,}", *figures, figure(scores["calibration"], 3)]


def by_importance(importance: Mapping[str, float | None]) -> list[tuple[str, float | None]]:
    return sorted(importance.items(), key=lambda item: -(item[1] or 0))


def describe_groups(metrics: Scores, group: object) -> str:
    count = f"{metrics['groups_with_both_labels']:,} of {metrics['groups']:,}"
    return f"within the {count} values of {group} that have both labels"


def show_breakdown(metrics: Scores, group: object, terminal: Terminal) -> None:
    def show(heads: tuple[str, ...], rows: list[list[str]], total: int, left_out: str) -> None:
        terminal.table(heads, rows)
        if total > len(rows):
            terminal.say(f"and {total - len(rows):,} more {left_out}, which output=F.json has")

    if "group_auc" in metrics:
        terminal.say(
            f"Group AUC  {figure(metrics['group_auc'])}, {describe_groups(metrics, group)}"
        )
    for column, segments in metrics.get("segments", {}).items():
        kept = largest(segments, _MOST_LINES).items()
        rows = [[shown_value(value), *segment_cells(scores)] for value, scores in kept]
        show((shown_value(column), *SEGMENT_HEADS), rows, len(segments), "with fewer rows")
    if importance := metrics.get("importance"):
        rows = [[shown_value(name), figure(lost)] for name, lost in by_importance(importance)]
        show(("Feature", "AUC lost"), rows[:_MOST_LINES], len(rows), "that matter less")
