"""A run in Weights & Biases."""

import os
from collections.abc import Sequence
from pathlib import Path

import wandb

from ranking.core.redaction import redacted
from ranking.results.trackers.updates import Opening, Outcome, Point, Results

_EXIT_CODES = {"finished": 0, "failed": 1, "stopped": 255}  # W&B's own for Ctrl-C
# They would tie this run to the caller's.
_OF_THE_CALLER = ("SERVICE", "RUN_ID", "RESUME", "SWEEP_ID", "SWEEP_PARAM_PATH", "LAUNCH")
_AXIS = "step"  # W&B's own cannot go back, as a run does that resumes from a checkpoint
_LAST_STEP_FILE = "last_step.txt"


class WandbRun:
    def __init__(self, opening: Opening) -> None:
        for name in _OF_THE_CALLER:
            os.environ.pop(f"WANDB_{name}", None)
        if url := os.environ.get("WANDB_BASE_URL"):  # W&B would log its password, and not use it
            os.environ["WANDB_BASE_URL"] = redacted(url)
        wandb.teardown()  # a try that failed still holds the id
        chosen = wandb.setup().settings
        self._run = run = wandb.init(
            id=opening.id,
            resume="allow",
            project=chosen.project or "criteo-ranking",
            name=chosen.run_name or opening.name,
            config=opening.settings,
            allow_val_change=True,
            # What W&B gathers by itself is of this process, and a git remote may hold a token.
            settings=wandb.Settings(
                console="off",
                disable_git=True,
                sagemaker_disable=True,
                save_code=False,
                x_disable_machine_info=True,
                x_disable_meta=True,
                x_disable_stats=True,
                x_save_requirements=False,
            ),
        )
        run.define_metric("*", step_metric=_AXIS)
        self._last_step = self._stored_step = self._step_it_has()

    def log(self, points: Sequence[Point]) -> None:
        for point in points:
            if not point.is_earlier or point.step > self._stored_step:
                self._run.log({_AXIS: point.step, **point.scalars})
                self._last_step = point.step

    def conclude(self, results: Results) -> None:
        report = Path(self._run.dir, "report.html")
        report.write_text(results.report, encoding="utf-8")
        self._run.save(report, base_path=self._run.dir)
        page = wandb.Html(results.report, inject=False)
        self._run.summary.update({**results.metrics, "report": page})

    def end(self, outcome: Outcome) -> None:
        folder = Path(self._run.settings.sync_dir)
        is_offline = self._run.offline
        self._run.finish(_EXIT_CODES[outcome])
        if is_offline:
            (folder / _LAST_STEP_FILE).write_text(str(self._last_step))
        wandb.teardown()

    def _step_it_has(self) -> int:
        """Offline, each resume has a folder of its own, and W&B reads none of them back."""
        if not self._run.offline:
            return int(self._run.summary.get(_AXIS, 0))
        parts = f"offline-run-*-{self._run.id}*/{_LAST_STEP_FILE}"
        notes = Path(self._run.settings.wandb_dir).glob(parts)
        return max((int(note.read_text() or 0) for note in notes), default=0)
