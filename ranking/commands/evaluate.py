"""Measures a trained run on labelled rows."""

import json
from dataclasses import replace
from typing import Any

from ranking.core.scoring_config import ScoringConfig
from ranking.core.storage import Location
from ranking.scoring.dispatch import introduce, plan_scoring, run_scoring
from ranking.scoring.inputs import open_rows, own_rows
from ranking.scoring.run import TrainedRun
from ranking.scoring.tasks import evaluate_rows
from ranking.training.output import check_output_file, write_output
from ranking.training.summary import describe_scores
from ranking.training.terminal import open_terminal


def evaluate(config: ScoringConfig) -> dict[str, Any]:
    """Returns what `metrics.json` has as `eval`."""
    run = TrainedRun.open(config.model_dir, config.checkpoint)
    data = replace(config.data, on_bad_rows=config.data.on_bad_rows or run.config.data.on_bad_rows)
    target = Location.of(config.output) if config.output else None
    with open_terminal() as terminal:
        if config.input is None:
            rows = own_rows(run, data, terminal.status)
        else:
            rows = open_rows(run, config.input, data, terminal.status, needs_label=True)
        if target:
            check_output_file(target, run.folder, rows.files)
        job = plan_scoring(run, config, rows)
        introduce(run, job, rows, terminal)
        metrics = run_scoring(evaluate_rows, run, job, terminal)
        terminal.say(describe_scores(metrics))
    if target:
        write_output(target, json.dumps(metrics, indent=2) + "\n", "output")
    return metrics
