"""Line charts as inline SVG. Colours and type come from the report's style sheet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Literal

import numpy as np

from ranking.results.curves import Curve

_WIDTH, _HEIGHT = 360, 236
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 346, 8, 196
_MOST_DOTS = 40


@dataclass(frozen=True)
class Series:
    name: str
    points: Curve
    style: Literal["train", "eval", "guide"]


@dataclass(frozen=True)
class Axis:
    title: str = ""
    from_zero: bool = False
    unit: Literal["count", "number", "share"] = "number"


def chart(title: str, series: Sequence[Series], x: Axis, y: Axis, if_empty: str) -> str:
    series = [line for line in series if len(line.points[0])]
    if all(line.style == "guide" for line in series):
        legend, picture = "", f'<p class="empty">{escape(if_empty)}</p>'
    else:
        legend = "".join(
            f'<span class="key {line.style}">{escape(line.name)}</span>'
            for line in series
            if line.name
        )
        picture = _plot(title, series, x, y)
    return f"<figure><figcaption><h3>{escape(title)}</h3>{legend}</figcaption>{picture}</figure>"


def _plot(title: str, series: Sequence[Series], x: Axis, y: Axis) -> str:
    across = _Scale(np.concatenate([line.points[0] for line in series]), x, _LEFT, _RIGHT)
    up = _Scale(np.concatenate([line.points[1] for line in series]), y, _BOTTOM, _TOP)
    parts = []
    for at, label in up.ticks():
        parts.append(f'<path class="grid" d="M{_LEFT} {at:.1f}H{_RIGHT}"/>')
        parts.append(f'<text class="y" x="{_LEFT - 7}" y="{at + 4:.1f}">{label}</text>')
    parts += [f'<text x="{at:.1f}" y="{_BOTTOM + 17}">{text}</text>' for at, text in across.ticks()]
    parts.append(f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 4}">{escape(x.title)}</text>')
    for line in series:
        places = list(zip(across.place(line.points[0]), up.place(line.points[1]), strict=True))
        path = " ".join(f"{left:.1f},{top:.1f}" for left, top in places)
        parts.append(f'<polyline class="{line.style}" points="{path}"/>')
        if len(places) <= {"train": 1, "eval": _MOST_DOTS, "guide": 0}[line.style]:
            parts += [
                f'<circle class="{line.style}" cx="{left:.1f}" cy="{top:.1f}" r="3">'
                f"<title>{across_value:,.7g}: {up_value:,.5g}</title></circle>"
                for (left, top), across_value, up_value in zip(places, *line.points, strict=True)
            ]
    opening = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
    return f"{opening}{''.join(parts)}</svg>"


class _Scale:
    """From values to places in the picture, between round limits."""

    def __init__(self, values: np.ndarray, axis: Axis, start: int, stop: int) -> None:
        low, high = 0.0 if axis.from_zero else float(values.min()), float(values.max())
        least_span = {"count": 5, "share": 0.01, "number": max(1e-3, abs(high) / 500)}[axis.unit]
        if not axis.from_zero:  # so that a lone point or a level line lies in the middle
            low = min(low, max(0.0, (low + high - least_span) / 2))
        high = max(high, low + least_span)
        power = 10.0 ** math.floor(math.log10((high - low) / 5))
        self._step = next(k * power for k in (1, 2, 5, 10) if (high - low) / (k * power) < 6.001)
        self._low = math.floor(low / self._step + 1e-6) * self._step
        # Steps end where the run does, and other axes on a tick.
        is_steps = axis.unit == "count" and start < stop
        self._high = high if is_steps else math.ceil(high / self._step - 1e-6) * self._step
        self._unit, self._start, self._stop = axis.unit, start, stop

    def place(self, values: np.ndarray) -> np.ndarray:
        share = (values - self._low) / (self._high - self._low)
        return self._start + share * (self._stop - self._start)

    def ticks(self) -> list[tuple[float, str]]:
        values = np.arange(self._low, self._high + self._step / 1000, self._step)
        return list(zip(self.place(values), map(self._label, values), strict=True))

    def _label(self, value: float) -> str:
        if self._unit == "share":
            return f"{value * 100:.3g}%"
        if self._high >= 1e12:
            return f"{value:.2g}"
        for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
            if self._high >= 2 * size and value:
                return f"{value / size:.4g}{suffix}"
        return f"{value:.{max(0, -math.floor(math.log10(self._step) + 1e-6))}f}"
