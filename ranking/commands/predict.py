"""Writes a run's click probability for each row."""

from ranking.console.terminal import open_terminal
from ranking.core.config.beyond_limits import check_scoring_limits
from ranking.core.config.scoring import ScoringConfig
from ranking.core.errors import ConfigError, RankingError
from ranking.core.system.outputs import Output
from ranking.core.system.storage import Location
from ranking.data.scan.row_ids import id_name, row_ids, row_places
from ranking.scoring.dispatch import introduce, open_run, plan_scoring, run_scoring
from ranking.scoring.inputs import open_rows
from ranking.scoring.predictions import check_suffix, holds_predictions, writing_predictions
from ranking.scoring.tasks import predict_rows


def predict(config: ScoringConfig) -> None:
    check_scoring_limits(config)
    with open_terminal() as terminal:
        run = open_run(config, terminal)
        if config.input is None:
            raise ConfigError("predict needs input: a file, folder, glob or list.")
        if not config.output:
            raise ConfigError("predict needs output: a .csv or .parquet file to write.")
        check_suffix(Location.of(config.output).resolved())
        rows = open_rows(run, config.input, config.data, terminal.status, needs_label=False)
        target = Output.file(
            "output", config.output, holds_predictions, rows.files
        ).location.resolved()
        assert rows.scan is not None
        name, ids = id_name(rows.scan), row_ids(rows.scan)
        if name is None and config.data.on_bad_rows == "skip":
            # Else nothing would show that a row is missing, and all after it would shift.
            name, ids = "row", row_places(rows.scan)
        job = plan_scoring(run, config, rows)
        introduce(run, job, rows, terminal)
        with writing_predictions(target, name, ids) as writer:
            unknown = run_scoring(predict_rows, run, job, terminal, writer.add)["unknown_ids"]
            if writer.rows != rows.split.source.rows:
                raise RankingError(f"only {writer.rows:,} rows were scored, so none are written.")
            writer.flush()  # which reads the last ids
            rows.check_unchanged()
        if unknown:
            terminal.warn(f"{unknown:,} ids are beyond their tables, and were left out.")
        beside = f", beside the column {name}," if name else ""
        terminal.say(f"Wrote      {writer.rows:,} probabilities{beside} to {target}")
