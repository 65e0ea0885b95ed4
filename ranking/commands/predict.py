"""Writes a run's click probability for each row."""

from functools import partial

from ranking.console.terminal import open_terminal
from ranking.core.config.beyond_limits import check_scoring_limits
from ranking.core.config.scoring import ScoringConfig
from ranking.core.errors import ConfigError
from ranking.core.system.outputs import Output
from ranking.core.system.storage import Location
from ranking.scoring.columns import PREPARED_VALUES, InputColumns
from ranking.scoring.dispatch import (
    introduce,
    open_run,
    plan_scoring,
    refuse_keys_of,
    run_scoring,
)
from ranking.scoring.inputs import open_rows
from ranking.scoring.learners import probabilities
from ranking.scoring.passed_through import passed_through
from ranking.scoring.predictions import check_suffix, holds_predictions, writing_predictions
from ranking.scoring.tasks import predict_rows


def predict(config: ScoringConfig) -> None:
    check_scoring_limits(config)
    refuse_keys_of("evaluate", config, "split", "by", "group", "importance")
    with open_terminal() as terminal:
        run = open_run(config, terminal)
        if config.input is None:
            raise ConfigError("predict needs input: a file, folder, glob or list.")
        if not config.output:
            raise ConfigError("predict needs output: a .csv or .parquet file to write.")
        check_suffix(Location.of(config.output).resolved())
        rows = open_rows(run, config.input, config.data, terminal.status, needs_label=False)
        columns = InputColumns(run, rows)
        names, streams = passed_through(columns, config.keep, config.data.on_bad_rows == "skip")
        is_ours = partial(holds_predictions, own_names=names)
        target = Output.file("output", config.output, is_ours, rows.files).location.resolved()
        job = plan_scoring(run, config, rows)
        introduce(run, job, rows, terminal)
        if config.keep and rows.is_prepared:
            terminal.warn(PREPARED_VALUES)
        with writing_predictions(target, names, streams) as writer:
            figures = run_scoring(
                predict_rows,
                run,
                job,
                terminal,
                lambda scored: writer.add(probabilities(scored[:, 0], writer.rows)),
            )
            writer.finish(rows.split.source.rows)  # which reads the last ids
            rows.check_unchanged()
        if unknown := figures["unknown_ids"]:
            terminal.warn(f"{unknown:,} ids are beyond their tables, and were left out.")
        noun = "columns" if len(names) > 1 else "column"
        beside = f", beside the {noun} {', '.join(names)}," if names else ""
        terminal.say(f"Wrote      {writer.rows:,} probabilities{beside} to {target}")
