"""Measures a trained run on labelled rows."""

from contextlib import closing
from dataclasses import replace
from typing import Any

from ranking.console.terminal import Terminal, open_terminal
from ranking.core.config.beyond_limits import check_scoring_limits
from ranking.core.config.scoring import ScoringConfig
from ranking.core.errors import ConfigError
from ranking.core.system.outputs import Output, json_with
from ranking.results.breakdown_tables import show_breakdown
from ranking.results.evaluation_page import evaluation_page, is_evaluation_page
from ranking.scoring.breakdown import Breakdown, segment_values
from ranking.scoring.columns import PREPARED_VALUES, Beside, InputColumns
from ranking.scoring.dispatch import (
    introduce,
    open_run,
    plan_scoring,
    refuse_keys_of,
    run_scoring,
)
from ranking.scoring.importance import Importance
from ranking.scoring.inputs import ScoringInput, as_tested, open_rows, own_rows
from ranking.scoring.run import TrainedRun
from ranking.scoring.tasks import ScoringJob, evaluate_rows
from ranking.training.step_memory import ids_per_row
from ranking.training.summary import describe_scores

_IS_OUR_JSON = json_with(("rows", "auc", "log_loss", "normalized_entropy", "unknown_ids"))
_ROWS_AT_ONCE = 65_536


def evaluate(config: ScoringConfig) -> dict[str, Any]:
    """Returns what `metrics.json` has as `eval`, and what `by`, `group` and `importance` add."""
    check_scoring_limits(config)
    refuse_keys_of("predict", config, "keep")
    if config.split and config.input is not None:
        raise ConfigError(
            "split chooses among the run's own rows, and input gives others. Remove one."
        )
    with open_terminal() as terminal:
        run = open_run(config, terminal)
        if config.split == "test" and config.checkpoint == "auto":
            run = as_tested(run)
        rows = _rows(run, config, terminal)
        is_page = str(config.output).lower().endswith((".html", ".htm"))
        is_ours = is_evaluation_page if is_page else _IS_OUR_JSON
        target = config.output and Output.file("output", config.output, is_ours, rows.files)
        job, columns = plan_scoring(run, config, rows), InputColumns(run, rows)
        if config.importance:
            importance = Importance(columns.feature_names, ids_per_row(rows.split, rows.whole))
            job = replace(job, importance=importance)
        warnings = introduce(run, job, rows, terminal)
        if config.by or config.group is not None:
            metrics = _broken_down(config, columns, job, terminal, warnings)
        else:
            metrics = run_scoring(evaluate_rows, run, job, terminal)
        rows.check_unchanged()
        terminal.say(describe_scores(metrics))
        show_breakdown(metrics, config.group, terminal)
    if target and is_page:
        description = f"{run.describe()}, on {_describe_rows(config)}"
        target.write(evaluation_page(run.folder.name, description, metrics, config.group, warnings))
    elif target:
        target.write_json(metrics)
    return metrics


def _rows(run: TrainedRun, config: ScoringConfig, terminal: Terminal) -> ScoringInput:
    data = replace(config.data, on_bad_rows=config.data.on_bad_rows or run.config.data.on_bad_rows)
    if config.input is None:
        return own_rows(run, config.split or "eval", data, terminal.status)
    return open_rows(run, config.input, data, terminal.status, needs_label=True)


def _describe_rows(config: ScoringConfig) -> str:
    if config.input is None:
        return "its test rows" if config.split == "test" else "its evaluation rows"
    return config.input if isinstance(config.input, str) else ", ".join(config.input)


def _broken_down(
    config: ScoringConfig,
    columns: InputColumns,
    job: ScoringJob,
    terminal: Terminal,
    warnings: list[str],
) -> dict[str, Any]:
    """It adds to `warnings` those that it gives."""

    def warn(text: str) -> None:
        terminal.warn(text)
        warnings.append(text)

    by = {str(column): ("by", column) for column in config.by}
    asked = [*by.values(), *([] if config.group is None else [("group", config.group)])]
    texts = columns.texts(asked)
    if columns.rows.is_prepared and by:
        warn(PREPARED_VALUES)
    terminal.status("Reading the columns")
    segments = segment_values(list(by), columns.texts(list(by.values()))) if by else {}
    with closing(Breakdown(segments, config.group is not None)) as breakdown:
        beside, job = Beside([texts], breakdown.add, _ROWS_AT_ONCE), replace(job, reports_rows=True)
        metrics = run_scoring(evaluate_rows, columns.run, job, terminal, beside.add)
        beside.finish(job.split.source.rows)
        terminal.status("Sorting the rows")
        metrics |= breakdown.result()
    if count := breakdown.rows_without_group:
        warn(f"{count:,} rows have no value in {config.group}, and count as one group.")
    return metrics
