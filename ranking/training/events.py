"""What workers report to the driver, the process that started them.

The mailbox's process imports this too, so it needs nothing that is slow to import.
"""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

from ranking.core.errors import RankingError

if TYPE_CHECKING:
    import numpy as np

MessageKind = Literal["status", "waiting", "warning", "workers_lost"]


@dataclass(frozen=True)
class Message:
    kind: MessageKind
    text: str


@dataclass(frozen=True)
class Failed:
    """An error that a restart would not mend."""

    error: RankingError
    traceback: str = ""


@dataclass(frozen=True)
class StepEvent:
    step: int  # the number of steps that are done


@dataclass(frozen=True)
class Started(StepEvent):
    """The model is loaded. Workers that replace lost ones report it again."""

    is_final: bool  # no step is left to train
    has_new_eval_rows: bool = False


@dataclass(frozen=True)
class Trained(StepEvent):
    rows: int
    epoch: float
    seconds: float
    loss: float  # the mean since the last such event
    embedding_learning_rate: float
    dense_learning_rate: float
    examples_per_second: float
    input_wait_share: float

    def history_line(self) -> dict[str, Any]:
        return {"event": "train", **asdict(self)}


@dataclass(frozen=True)
class Evaluating(StepEvent):
    pass


@dataclass(frozen=True)
class Evaluated(StepEvent):
    metrics: dict[str, Any]  # the `eval` object of metrics.json
    epoch: float
    seconds: float
    is_constant: bool  # every row got the same prediction

    def history_line(self) -> dict[str, Any]:
        return {
            "event": "eval",
            "step": self.step,
            **self.metrics,
            "epoch": self.epoch,
            "seconds": self.seconds,
            "is_constant": self.is_constant,
        }


@dataclass(frozen=True)
class Saved(StepEvent):
    """That step's checkpoint is complete. Training may have gone on meanwhile."""


@dataclass(frozen=True)
class Finished(StepEvent):
    """Its fields are those of metrics.json."""

    examples_per_second: float | None
    input_wait_share: float | None
    eval: dict[str, Any] | None
    test: dict[str, Any] | None
    checkpoint_step: int
    ended: str
    best_step: int | None
    seconds_to_target: float | None
    dense_parameters: int  # those that are trained, outside the tables


@dataclass(frozen=True)
class Predicted:
    first_row: int
    scored: "np.ndarray"  # float32 [N, 3]: logit, label and weight


@dataclass(frozen=True)
class Scored:
    """The end of `evaluate` or `predict`."""

    metrics: dict[str, Any]


Event = Message | Failed | StepEvent | Predicted | Scored


class Reporter(Protocol):
    """A worker's line to the driver. All but the first report only warnings and failures."""

    def report(self, event: Event) -> None: ...

    def stop_requested(self) -> bool: ...
