"""Saves checkpoints from all workers at once, so that they all succeed or all fail alike."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from ranking.core.checkpoint.files import Checkpoint
from ranking.core.errors import DataError, DivergedError, RankingError
from ranking.core.system.storage import Location
from ranking.data.scan.snapshot import FileSnapshot
from ranking.training.job import Job
from ranking.training.learner import Learner


def how_to_resume(run_dir: Location) -> str:
    return f"To go on, repeat the command with resume=true run_dir={run_dir}"


class Saver:
    def __init__(
        self, job: Job, rank: int, learner: Learner, saved_step: int | None, snapshot: FileSnapshot
    ) -> None:
        self._snapshot = snapshot
        self._job, self._rank, self._learner = job, rank, learner
        self.saved_step = saved_step

    def save(self, step: int, notes: dict[str, Any]) -> None:
        job, checkpoints = self._job, self._job.checkpoints
        description = {"run": job.identity(), "repeating": job.repeating, **notes}
        # No checkpoint may hold what was learned from other rows than those that it names.
        self.on_first_worker(step, self._snapshot.check_unchanged)
        try:
            shares = self._together(
                step, lambda: checkpoints.write_share(step, self._learner.state(), self._rank)
            )
            files = [entry for share in shares for entry in share]
            self.on_first_worker(
                step, lambda: checkpoints.commit(step, files, description, job.encoding.files())
            )
        except RankingError:
            if self._rank == 0:
                checkpoints.discard(step)
            raise
        self.saved_step = step
        # The others wait, since pruning would take the next save for an abandoned one.
        self.on_first_worker(step, lambda: checkpoints.prune(job.config.trainer.keep_checkpoints))

    def amend(self, step: int, notes: dict[str, Any]) -> None:
        folder = self._job.checkpoints.folder(step)
        self.on_first_worker(step, lambda: Checkpoint.open(folder).amend(notes))

    def on_first_worker(self, step: int, write: Callable[[], None]) -> None:
        self._together(step, lambda: None if self._rank else write())

    def last_checkpoint(self) -> str:
        if self.saved_step is None:
            return "No checkpoint had been saved."
        return f"The checkpoint of step {self.saved_step} is intact."

    def diverged(self, finding: object, step: int) -> DivergedError:
        return DivergedError(
            f"{finding} at step {step}, so training stopped. {self.last_checkpoint()}\n"
            "Lower optimizer.dense.learning_rate and optimizer.embedding.learning_rate, or check "
            "features.dense_transform and the sample weights."
        )

    def _together(self, step: int, save_part: Callable[[], Any]) -> list[Any]:
        """Every worker's result. If one of them fails, all raise the same error."""
        try:
            outcome = {"result": save_part()}
        except DivergedError as error:
            outcome = {"diverged": str(error)}
        except DataError as error:
            outcome = {"refused": str(error)}
        except OSError as error:
            outcome = {"failed": str(error)}
        text = np.frombuffer(json.dumps(outcome).encode() + b"\n", np.uint8)
        lines = self._learner.gather(text[:, None].astype(np.float64)).astype(np.uint8).tobytes()
        outcomes = [json.loads(line) for line in lines.splitlines()]
        for outcome in outcomes:
            if "diverged" in outcome:
                raise self.diverged(outcome["diverged"], step)
            if "refused" in outcome:
                raise DataError(f"{outcome['refused']} {self.last_checkpoint()}")
            if "failed" in outcome:
                raise RankingError(
                    f"cannot save step {step} in {self._job.run_dir}: {outcome['failed']}.\n"
                    f"{self.last_checkpoint()} {how_to_resume(self._job.run_dir)}"
                )
        return [outcome["result"] for outcome in outcomes]
