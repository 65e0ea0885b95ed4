"""The parts of a page that needs no other file, no script and no network."""

import html
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any

from ranking.console.wording import figure
from ranking.core.redaction import redacted

Card = tuple[str, str, str]  # its title, figure and detail

_MOST_CHARACTERS = 1500  # of one value, such as a list of ten thousand files


class Markup(str):
    """HTML, which a table takes as it is."""


def filled(template: str, **parts: str) -> str:
    return Template((Path(__file__).parent / template).read_text("utf-8")).substitute(parts)


def page(name: str, description: str, body: str, origin: str = "criteo-ranking") -> str:
    return filled(
        "page.html",
        style=(Path(__file__).parent / "report.css").read_text("utf-8"),
        name=escaped(name),
        description=escaped(description),
        origin=origin,
        date=time.strftime("%Y-%m-%d %H:%M %Z"),
        body=body,
    )


def escaped(text: str) -> str:
    """Every word that came from a user passes through here."""
    text = redacted(text)
    if len(text) > _MOST_CHARACTERS:
        text = text[:_MOST_CHARACTERS] + "…"
    return html.escape(text)


def warning(text: str) -> str:
    return f'<p class="warning"><b>Warning:</b> {escaped(text)}</p>'


def score_cards(scores: Mapping[str, Any]) -> list[Card]:
    rows = f"on {scores['rows']:,} rows"
    if scores["auc"] is None:
        rows += " of one class"
    entropy = f"normalized entropy {figure(scores['normalized_entropy'])}"
    return [
        ("AUC", figure(scores["auc"]), rows),
        ("Log loss", figure(scores["log_loss"]), entropy),
        ("Calibration", figure(scores["calibration"], 3), "predicted over real clicks"),
    ]


def card_row(cards: Iterable[Card]) -> str:
    parts = (
        f'<div class="card"><h3>{title}</h3><b>{value}</b><p>{escaped(detail)}</p></div>\n'
        for title, value, detail in cards
    )
    return f'<section class="cards" aria-label="Results">\n{"".join(parts)}</section>'


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        shown = (cell if isinstance(cell, Markup) else escaped(cell) for cell in cells)
        return f"<tr>{''.join(f'<{tag}>{cell}</{tag}>' for cell in shown)}</tr>"

    body = "".join(row("td", cells) for cells in rows)
    return f'<div class="table"><table>{row("th", heads)}{body}</table></div>'
