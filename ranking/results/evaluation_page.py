"""What `evaluate` found, on one page in the report's style."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from ranking.console.wording import figure
from ranking.core.system.storage import Location
from ranking.results.breakdown_tables import (
    SEGMENT_HEADS,
    Scores,
    by_importance,
    describe_groups,
    largest,
    segment_cells,
    shown_value,
)
from ranking.results.page import Markup, card_row, escaped, page, score_cards, table, warning

_ORIGIN = "criteo-ranking evaluate"
_HEAD_BYTES = 1 << 16
_OPEN_ROWS, _MOST_ROWS = 40, 1000


def evaluation_page(
    name: str, description: str, metrics: Scores, group: object, warnings: Sequence[str]
) -> str:
    cards = score_cards(metrics)
    if "group_auc" in metrics:
        cards.append(("Group AUC", figure(metrics["group_auc"]), describe_groups(metrics, group)))
    if count := metrics["unknown_ids"]:
        warnings = [*warnings, f"{count:,} ids are beyond their tables, and were left out."]
    parts = [*map(warning, warnings), card_row(cards)]
    for column, segments in metrics.get("segments", {}).items():
        parts.append(_segments(column, segments, metrics["auc"]))
    if "importance" in metrics:
        parts.append(_importance(metrics["importance"]))
    return page(name, description, "\n".join(parts), _ORIGIN)


def is_evaluation_page(file: Location) -> bool:
    with suppress(OSError), file.open() as stream:
        return f'<p class="origin">{_ORIGIN} '.encode() in stream.read(_HEAD_BYTES)
    return False


def _segments(column: str, segments: Mapping[str, Scores], auc: float | None) -> str:
    def gap(scores: Scores) -> float:
        return 0.0 if auc is None or scores["auc"] is None else scores["auc"] - auc

    def drawn(some: Mapping[str, Scores]) -> str:
        gaps, rows = list(map(gap, some.values())), []
        for (value, scores), bar in zip(some.items(), _bars(gaps), strict=True):
            count, own, *others = segment_cells(scores)
            rows.append([shown_value(value), count, own, bar, *others])
        return table(("Value", *SEGMENT_HEADS[:2], "", *SEGMENT_HEADS[2:]), rows)

    first = largest(segments, _OPEN_ROWS)
    rest = {v: scores for v, scores in largest(segments, _MOST_ROWS).items() if v not in first}
    text = "Bars show how far each AUC is from that of all rows. Few rows make it noisy."
    if rest:
        text = f"The {len(first)} values with the most rows, of {len(segments):,}. {text}"
    body = drawn(first) + (_folded(len(rest), drawn(rest)) if rest else "")
    return _panel(f"By {shown_value(column)}", text, body, "segments")


def _importance(importance: Mapping[str, float | None]) -> str:
    ranked, heads = by_importance(importance)[:_MOST_ROWS], ("Feature", "AUC lost", "")
    bars = _bars([lost or 0.0 for _, lost in ranked])
    rows = [
        [shown_value(n), figure(lost), bar] for (n, lost), bar in zip(ranked, bars, strict=True)
    ]
    body = table(heads, rows[:_OPEN_ROWS])
    if rest := rows[_OPEN_ROWS:]:
        body += _folded(len(rest), table(heads, rest))
    text = "The AUC that is lost when each row gets another row's value of the feature."
    return _panel("Importance", text, body, "importance")


def _bars(values: Sequence[float]) -> list[Markup]:
    """On one scale, to either side of a line at zero."""
    low, high = min(0, *values), max(0, *values)
    scale = 100 / (high - low) if high > low else 0
    return [
        Markup(
            f'<div class="bar" title="{value:+.4f}"><i style="left:{-low * scale:.1f}%"></i>'
            f'<b class="{"eval" if value < 0 else "train"}" style="'
            f'left:{(min(value, 0) - low) * scale:.1f}%;width:{abs(value) * scale:.1f}%"></b></div>'
        )
        for value in values
    ]


def _folded(count: int, body: str) -> str:
    return f"<details><summary>The next {count:,}</summary>{body}</details>"


def _panel(title: str, text: str, body: str, style: str) -> str:
    return f'<section class="panel {style}"><h2>{escaped(title)}</h2><p>{text}</p>{body}</section>'
