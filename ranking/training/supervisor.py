"""What happens between steps, in either framework: logging, evaluation and checkpoints."""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Protocol, SupportsFloat

import numpy as np

from ranking.core.checkpoint.initial import initialize
from ranking.core.checkpoint.state import weights_of
from ranking.core.errors import DivergedError, StoppedError
from ranking.core.schedule import Rates
from ranking.data.loading.steps import Split
from ranking.data.scan.stamps import Stamps
from ranking.results.scores import SCORES_FILE, Scores
from ranking.training.evaluation import Evaluation, KeptBatches, evaluate
from ranking.training.job import Job, Worker
from ranking.training.learner import Learner
from ranking.training.profiling import Tracer, traced
from ranking.training.saver import Saver
from ranking.training.standing import Standing

Event = dict[str, Any]

_WARM_UP_STEPS = 3  # they compile, trace and wait for the first block


class Reporter(Protocol):
    """The first worker's line to whoever started the run."""

    def report(self, event: Event) -> None: ...

    def stop_requested(self) -> bool: ...


@dataclass
class _Timing:
    rows: int = 0
    seconds: float = 0.0
    waited: float = 0.0

    def add(self, rows: int, seconds: float, waited: float) -> None:
        self.rows, self.seconds = self.rows + rows, self.seconds + seconds
        self.waited += waited

    def speeds(self) -> dict[str, float | None]:
        return {
            "examples_per_second": self.rows / self.seconds if self.rows else None,
            "input_wait_share": min(1.0, self.waited / self.seconds) if self.rows else None,
        }


class Supervisor:
    """A context, within which a loop trains until `is_over`, and then calls `finish`."""

    def __init__(
        self, job: Job, worker: Worker, learner: Learner, reporter: Reporter, tracer: Tracer
    ) -> None:
        self._job, self._worker, self._learner, self._reporter = job, worker, learner, reporter
        self._trainer, self._tracer, self._tracing = job.config.trainer, tracer, ExitStack()
        stamps = Stamps.of(job.files if worker.rank == 0 else ())
        checkpoint = job.checkpoints.latest()
        if checkpoint:
            checkpoint.load(learner.state())
        else:
            initialize(learner.state(), job.config)
            if job.initial_weights:
                job.initial_weights.load(weights_of(learner.state()))
        notes = checkpoint.manifest if checkpoint else {}
        self.step = self._first_step = notes.get("step", 0)
        self._saver = Saver(job, worker.rank, learner, notes.get("step"), stamps)
        self._standing = Standing(**notes.get("standing", {}))
        self._has_new_eval_rows = bool(checkpoint) and notes.get("eval_rows") != job.eval_rows
        if self._has_new_eval_rows:
            self._standing = Standing(rate_factor=self._standing.rate_factor)
        self._warm = _Timing(**notes.get("timing", {}))
        self._cold, self._recent = _Timing(), _Timing()
        self._losses: list[SupportsFloat] = []
        self._evaluation: Evaluation | None = None  # of this very step
        self._eval_batches = KeptBatches()
        self._report("start", is_final=self.is_over)
        if self._has_new_eval_rows:
            self._report("new_eval_rows")
        self._since = time.perf_counter()
        self._began = self._since - notes.get("seconds", 0.0)

    def __enter__(self) -> "Supervisor":
        return self

    def __exit__(self, *exception: object) -> None:
        self._tracing.close()

    @property
    def is_over(self) -> bool:
        return self.step == self._job.total_steps or bool(self._standing.ending(self._trainer))

    def rates(self) -> Rates:
        """Of the coming step."""
        return self._job.rates(self.step, self._standing.rate_factor)

    def after_step(self, loss: SupportsFloat, waited: float) -> None:
        """`loss` is read only every few steps, so that a GPU need not be waited for."""
        trainer, rows = self._trainer, self._job.order.rows_in(self.step)
        self.step += 1
        self._evaluation = None
        self._losses.append(loss)
        is_last = self.step == self._job.total_steps
        evaluates, saves = self._is_due(trainer.eval_every), self._is_due(trainer.checkpoint_every)
        logs = self._is_due(trainer.log_every) or evaluates or saves or is_last
        losses = [float(loss) for loss in self._losses] if logs else []
        seconds = time.perf_counter() - self._since
        is_warm = self.step - self._first_step > _WARM_UP_STEPS
        for timing in (self._warm, self._recent) if is_warm else (self._cold,):
            timing.add(rows, seconds, waited)
        if logs:
            self._log(losses)
        if trainer.profile_steps:
            self._profile(self.step - self._first_step - _WARM_UP_STEPS)
        if logs and not is_last:
            is_best = evaluates and self._evaluate()
            needs_best = trainer.checkpoint_every or trainer.patience or self._job.test
            stops = self._should_stop() and not self.is_over
            if saves or stops or (is_best and needs_best):
                self._save()
            if stops:
                raise StoppedError(
                    f"stopped and saved at step {self.step}.\n{self._saver.how_to_resume()}"
                )
        self._since = time.perf_counter()

    def finish(self) -> None:
        job, trainer, standing = self._job, self._trainer, self._standing
        self._tracing.close()
        if self._evaluation is None:
            self._evaluate()
        if self._saver.saved_step != self.step:
            self._save()
        elif self._has_new_eval_rows:
            self._saver.amend(self.step, self._notes())
        evaluation, described_step, best = self._evaluation, self.step, job.checkpoints.best()
        if best and best.step != self.step and (trainer.patience or job.test):
            best.load(weights_of(self._learner.state()))
            if trainer.patience and job.eval:
                evaluation, described_step = self._score(job.eval), best.step
        test = job.test and self._score(job.test)
        scores, file = evaluation and evaluation.scores(self._learner), job.run_dir / SCORES_FILE
        self._saver.on_first_worker(
            self.step, lambda: scores.write(job.run_dir) if scores else file.delete()
        )
        ended = standing.ending(trainer) or "steps"
        self._report(
            "finish",
            **(self._warm if self._warm.rows else self._cold).speeds(),
            eval=evaluation and evaluation.metrics,
            result={
                "checkpoint_step": described_step,
                "ended": ended,
                "best_step": standing.best_step,
                "seconds_to_target": standing.seconds if ended == "target" else None,
                "test": test and test.metrics,
            },
        )

    def _is_due(self, interval: int | str) -> bool:
        return bool(interval) and self.step % int(interval) == 0

    def _seconds(self) -> float:
        return float(time.perf_counter() - self._began)

    def _report(self, kind: str, **values: Any) -> None:
        if self._worker.rank == 0:
            self._reporter.report({"event": kind, "step": self.step, **values})

    def _position(self) -> Event:
        order = self._job.order
        return {"epoch": order.rows_before(self.step) / order.rows, "seconds": self._seconds()}

    def _log(self, losses: Sequence[float]) -> None:
        for step, loss in enumerate(losses, self.step - len(losses) + 1):
            if not math.isfinite(loss):
                raise self._saver.diverged(f"the loss is {loss}", step)
        rates = self._job.rates(self.step - 1, self._standing.rate_factor)
        self._report(
            "train",
            rows=self._job.order.rows_before(self.step),
            **self._position(),
            loss=sum(losses) / len(losses),
            embedding_learning_rate=rates.embedding,
            dense_learning_rate=rates.dense,
            **(self._recent if self._recent.rows else self._cold).speeds(),
        )
        self._losses, self._recent = [], _Timing()

    def _profile(self, warm_steps: int) -> None:
        if warm_steps == 0 and self._worker.rank == 0:
            self._tracing.enter_context(traced(self._tracer, self._job.run_dir / "profile"))
        elif warm_steps == self._trainer.profile_steps:
            self._tracing.close()

    def _should_stop(self) -> bool:
        is_asked = self._worker.rank == 0 and self._reporter.stop_requested()
        return bool(self._learner.gather(np.array([[float(is_asked)]])).any())

    def _evaluate(self) -> bool:
        """Says whether the result is the best so far."""
        if self._job.eval is None:
            return False
        self._evaluation = evaluation = self._score(self._job.eval)
        auc, is_regular = evaluation.metrics["auc"], self._is_due(self._trainer.eval_every)
        is_best = self._standing.note(self.step, auc, self._seconds(), self._trainer, is_regular)
        position = self._position() | {"seconds": self._standing.seconds}
        self._report("eval", **evaluation.metrics, **position, is_constant=evaluation.is_constant)
        return is_best

    def _score(self, split: Split) -> Evaluation:
        self._report("evaluating")
        batches = self._job.eval_feed(self._worker, split).batches()
        if split is self._job.eval:
            batches = self._eval_batches.or_else(batches)
        try:
            stride = Scores.stride(split.source.rows)
            return evaluate(self._learner, batches, split.encoding, stride)
        except DivergedError as error:
            raise self._saver.diverged(error, self.step) from None

    def _save(self) -> None:
        self._saver.save(self.step, self._notes())
        self._report("checkpoint")

    def _notes(self) -> dict[str, Any]:
        return {
            "auc": self._evaluation and self._evaluation.metrics["auc"],
            "eval_rows": self._job.eval_rows,
            "timing": vars(self._warm),
            "seconds": self._seconds(),
            "standing": vars(self._standing),
        }
