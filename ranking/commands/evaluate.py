"""Measures a trained run on labelled rows."""

from dataclasses import replace
from typing import Any

from ranking.console.terminal import open_terminal
from ranking.core.config.beyond_limits import check_scoring_limits
from ranking.core.config.scoring import ScoringConfig
from ranking.core.system.outputs import Output, json_with
from ranking.scoring.dispatch import introduce, open_run, plan_scoring, run_scoring
from ranking.scoring.inputs import open_rows, own_rows
from ranking.scoring.tasks import evaluate_rows
from ranking.training.summary import describe_scores

_IS_OURS = json_with(("rows", "auc", "log_loss", "normalized_entropy", "unknown_ids"))


def evaluate(config: ScoringConfig) -> dict[str, Any]:
    """Returns what `metrics.json` has as `eval`."""
    check_scoring_limits(config)
    with open_terminal() as terminal:
        run = open_run(config, terminal)
        on_bad_rows = config.data.on_bad_rows or run.config.data.on_bad_rows
        data = replace(config.data, on_bad_rows=on_bad_rows)
        if config.input is None:
            rows = own_rows(run, data, terminal.status)
        else:
            rows = open_rows(run, config.input, data, terminal.status, needs_label=True)
        target = config.output and Output.file("output", config.output, _IS_OURS, rows.files)
        job = plan_scoring(run, config, rows)
        introduce(run, job, rows, terminal)
        metrics = run_scoring(evaluate_rows, run, job, terminal)
        rows.check_unchanged()
        terminal.say(describe_scores(metrics))
    if target:
        target.write_json(metrics)
    return metrics
