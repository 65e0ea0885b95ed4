"""What a tracker is told of a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

Outcome = Literal["finished", "stopped", "failed"]


@dataclass(frozen=True)
class Opening:
    id: str  # a resume has the same
    name: str
    settings: dict[str, Any]  # by dotted key


@dataclass(frozen=True)
class Point:
    """A line of the history."""

    step: int
    scalars: dict[str, float]
    time: float
    is_earlier: bool  # from before a resume, so the tracker may have it


@dataclass(frozen=True)
class Results:
    step: int
    metrics: dict[str, Any]  # those of metrics.json, as `final/eval/auc`
    report: str


Update = Opening | Point | Results


class TrackedRun(Protocol):
    """A call that raises is repeated later."""

    def __init__(self, opening: Opening) -> None: ...

    def log(self, points: Sequence[Point]) -> None: ...

    def conclude(self, results: Results) -> None: ...

    def end(self, outcome: Outcome) -> None: ...
