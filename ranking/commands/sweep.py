"""Trains one run after another, each in its own folder, on one start of Ray."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ranking.cluster.shared_ray import SharedRay
from ranking.commands.train import train_on
from ranking.console import messages
from ranking.console.logs import log_traceback
from ranking.console.terminal import open_terminal
from ranking.console.wording import figure
from ranking.core.config.checks import checked_config
from ranking.core.errors import ConfigError, RankingError, StoppedError
from ranking.core.redaction import redacted
from ranking.core.system.outputs import Output, json_with
from ranking.core.system.storage import Location
from ranking.training.run_folder import unused_folder
from ranking.training.saver import how_to_resume


@dataclass
class Trial:
    number: int
    overrides: list[str]
    run_dir: str | None = None
    auc: float | None = None
    failure: RankingError | None = None


class Sweep:
    def __init__(self) -> None:
        self._ray = SharedRay()
        self._trials: list[Trial] = []
        self._unnamed = unused_folder("sweep")
        self.folder: Location | None = None  # once a job has left a run in it

    def run(self, number: int, overrides: Sequence[str], values: Any) -> Trial:
        """The job's folder is its number, under the `run_dir` that it was given."""
        trial = Trial(number, [redacted(word) for word in overrides])
        self._trials.append(trial)
        with open_terminal() as terminal:
            title = f"Job {number:<6} {' '.join(trial.overrides)}"
            terminal.say(f"\n{title}" if number else title, "bold")
        try:
            config = checked_config(values)
            parent = Location.of(config.run_dir) if config.run_dir else self._unnamed
            if (parent / "config.yaml").exists():
                raise ConfigError(f"run_dir {parent} holds a run. Choose another for the sweep.")
            _summary_file(parent)
            trial.run_dir = _inside(config.run_dir or str(parent), str(number))
            metrics = train_on(replace(config, run_dir=trial.run_dir), self._ray)
        except StoppedError:
            raise StoppedError(f"stopped in job {number}.\n{how_to_resume(parent)}") from None
        except RankingError as error:
            trial.failure = error
        except Exception as error:  # of a user's code in this process, say
            log_traceback(traceback.format_exc())
            trial.failure = RankingError(f"{type(error).__name__}: {error}")
        else:
            self.folder = self.folder or parent
            trial.auc = metrics["eval"]["auc"] if metrics["eval"] else None
        if trial.failure:
            messages.error(f"job {number} failed: {trial.failure}")
        return trial

    def close(self) -> None:
        self._ray.close()

    def finish(self) -> None:
        """Sums up. Raises if any job failed."""
        if self.folder:
            self._record(self.folder)
            self._show(self.folder)
        if failures := {trial.number: trial.failure for trial in self._trials if trial.failure}:
            are_mistakes = all(failure.exit_status == 2 for failure in failures.values())
            raise (ConfigError if are_mistakes else RankingError)(
                f"{len(failures)} of {len(self._trials)} jobs failed: "
                f"{', '.join(map(str, failures))}. The reasons are above."
            )

    def _record(self, folder: Location) -> None:
        jobs = [
            {
                "job": trial.number,
                "overrides": trial.overrides,
                "run_dir": redacted(trial.run_dir) if trial.run_dir else None,
                "auc": trial.auc,
                "error": str(trial.failure) if trial.failure else None,
            }
            for trial in self._trials
        ]
        _summary_file(folder).write_json(jobs)

    def _show(self, folder: Location) -> None:
        shared = set.intersection(*(set(trial.overrides) for trial in self._trials))
        ranked = sorted(self._trials, key=lambda trial: (bool(trial.failure), -(trial.auc or 0)))
        rows = []
        for trial in ranked:
            own = " ".join(word for word in trial.overrides if word not in shared)
            rows.append((str(trial.number), "failed" if trial.failure else figure(trial.auc), own))
        with open_terminal() as terminal:
            terminal.table(("Job", "AUC", "Settings"), rows, text_columns=3)
            terminal.say(f"\nTo see them side by side: ranking compare {folder}")


def _summary_file(folder: Location) -> Output:
    keys = ("job", "overrides", "run_dir", "auc", "error")
    return Output.file("the sweep's summary", folder / "sweep.json", json_with(keys))


def _inside(run_dir: str, name: str) -> str:
    """Works on the text, as a `Location` forgets the credentials of a URI."""
    path, mark, options = run_dir.partition("?") if "://" in run_dir else (run_dir, "", "")
    return f"{path.rstrip('/')}/{name}{mark}{options}"
