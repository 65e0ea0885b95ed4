"""From composed values to a typed config and its command, which is imported only then."""

from collections.abc import Callable
from typing import Any, NamedTuple

import ranking
from ranking.core.config.checks import checked_config, checked_with_input
from ranking.core.config.scoring import ExportConfig, ScoringConfig
from ranking.core.config.settings import Config, InspectConfig, PlanConfig, PrepareConfig
from ranking.core.config.typed import build


class Command(NamedTuple):
    run: Callable[[Any], Any]
    config_name: str  # its file in configs/
    config_type: type


def _train(values: Any) -> float | None:
    metrics = ranking.train(checked_config(values))
    return metrics["eval"]["auc"] if metrics["eval"] else None


def _inspect(values: Any) -> None:
    config = checked_with_input(InspectConfig, values)
    from ranking.commands.inspect import inspect

    inspect(config)


def _prepare(values: Any) -> None:
    config = checked_with_input(PrepareConfig, values)
    from ranking.commands.prepare import prepare

    prepare(config)


def _plan(values: Any) -> None:
    config = build(PlanConfig, values)
    from ranking.commands.plan import plan

    plan(config)


def _evaluate(values: Any) -> None:
    config = build(ScoringConfig, values)
    from ranking.commands.evaluate import evaluate

    evaluate(config)


def _predict(values: Any) -> None:
    config = build(ScoringConfig, values)
    from ranking.commands.predict import predict

    predict(config)


def _export(values: Any) -> None:
    config = build(ExportConfig, values)
    from ranking.commands.export import export

    export(config)


COMMANDS = {
    "train": Command(_train, "config", Config),
    "inspect": Command(_inspect, "inspect", InspectConfig),
    "prepare": Command(_prepare, "prepare", PrepareConfig),
    "plan": Command(_plan, "plan", PlanConfig),
    "evaluate": Command(_evaluate, "evaluate", ScoringConfig),
    "predict": Command(_predict, "predict", ScoringConfig),
    "export": Command(_export, "export", ExportConfig),
}
