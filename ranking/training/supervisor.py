"""What happens between steps, in either framework: logging, evaluation and checkpoints."""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass
from typing import Any, SupportsFloat

import numpy as np

from ranking.core.checkpoint.initial import initialize
from ranking.core.checkpoint.state import swap_averages
from ranking.core.errors import DivergedError, RankingError, StoppedError
from ranking.core.schedule import Rates
from ranking.data.loading.split import Split
from ranking.data.scan.snapshot import FileSnapshot
from ranking.results.scores import SCORES_FILE, Scores
from ranking.training.early_stopping import EarlyStopping
from ranking.training.eval_rows import EvalRows
from ranking.training.evaluation import Evaluation, evaluate
from ranking.training.events import (
    Evaluated,
    Evaluating,
    Finished,
    Message,
    Reporter,
    Saved,
    Started,
    StepEvent,
    Trained,
)
from ranking.training.job import Job, Worker
from ranking.training.learner import Learner
from ranking.training.parent import load_into_grown
from ranking.training.profiling import Tracer, traced
from ranking.training.saver import Saver, how_to_resume
from ranking.training.table_cost import whole_table_warning

_WARM_UP_STEPS = 3  # they compile, trace and wait for the first block


@dataclass
class _Timing:
    rows: int = 0
    seconds: float = 0.0
    waited: float = 0.0

    def add(self, rows: int, seconds: float, waited: float) -> None:
        self.rows, self.seconds = self.rows + rows, self.seconds + seconds
        self.waited += waited

    @property
    def examples_per_second(self) -> float:
        return self.rows / self.seconds

    @property
    def input_wait_share(self) -> float:
        return min(1.0, self.waited / self.seconds)


def _begin(job: Job, learner: Learner) -> dict[str, Any]:
    """Sets the first weights. Returns what a parent's notes still mean on other rows."""
    initialize(learner.state(), job.config)
    weights = job.initial_weights
    if weights and job.parent:
        load_into_grown(weights, learner.state())
        factor = EarlyStopping(**weights.manifest.get("standing", {})).rate_factor
        return {"standing": {"rate_factor": factor}}
    if weights:
        weights.load_model(learner.state())
    return {}


class Supervisor:
    """A context, within which a loop trains until `is_over`, and then calls `finish`."""

    def __init__(
        self, job: Job, worker: Worker, learner: Learner, reporter: Reporter, tracer: Tracer
    ) -> None:
        self._job, self._worker, self._learner, self._reporter = job, worker, learner, reporter
        self._trainer, self._tracer, self._tracing = job.config.trainer, tracer, ExitStack()
        data_files = FileSnapshot.of(job.files if worker.rank == 0 else ())
        checkpoint = job.checkpoints.latest()
        if checkpoint:
            checkpoint.load(learner.state())
        notes = checkpoint.manifest if checkpoint else _begin(job, learner)
        self.step = self._first_step = notes.get("step", job.first_step)
        self._saver = Saver(job, worker, learner, notes.get("step"), data_files, self._on_saved)
        self._stopping = EarlyStopping(**notes.get("standing", {}))
        self._has_new_eval_rows = bool(checkpoint) and notes.get("eval_rows") != job.eval_rows
        if self._has_new_eval_rows:
            self._stopping = EarlyStopping(rate_factor=self._stopping.rate_factor)
        self._warm = _Timing(**notes.get("timing", {}))
        self._cold, self._recent = _Timing(), _Timing()
        self._losses: list[SupportsFloat] = []
        self._evaluation: Evaluation | None = None  # of this very step
        self._eval_rows = EvalRows(job, job.eval, worker, learner) if job.eval else None
        if slow := whole_table_warning(job.config, job.features, learner.dense_parameters):
            self._report(Message("warning", slow))
        self._report(Started(self.step, self.is_over, self._has_new_eval_rows))
        self._since = time.perf_counter()
        self._began = self._since - notes.get("seconds", 0.0)

    def __enter__(self) -> "Supervisor":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        eval_rows = closing(self._eval_rows) if self._eval_rows else nullcontext()
        with eval_rows, closing(self._saver), self._tracing:
            # With others, there is no telling whether they would still answer.
            if isinstance(error, Exception) and self._worker.count == 1:
                try:
                    self._saver.wait()
                except RankingError as failure:
                    self._report(Message("warning", str(failure)))

    @property
    def is_over(self) -> bool:
        return self.step == self._job.total_steps or bool(self._stopping.stop_reason(self._trainer))

    def rates(self) -> Rates:
        """Of the coming step."""
        return self._job.rates(self.step, self._stopping.rate_factor)

    def after_step(self, loss: SupportsFloat, waited: float) -> None:
        """`loss` is read only every few steps, so that a GPU need not be waited for."""
        trainer, rows = self._trainer, self._job.rows_in(self.step)
        self.step += 1
        self._evaluation = None
        self._losses.append(loss)
        is_last = self.step == self._job.total_steps
        evaluates, saves = self._is_due(trainer.eval_every), self._is_due(self._job.save_every)
        logs = self._is_due(trainer.log_every) or evaluates or saves or is_last
        draws = self._is_due(self._job.curve_every) and not (evaluates or is_last)
        losses = self._finite_losses() if logs or draws else []
        seconds = time.perf_counter() - self._since
        is_warm = self.step - self._first_step > _WARM_UP_STEPS
        for timing in (self._warm, self._recent) if is_warm else (self._cold,):
            timing.add(rows, seconds, waited)
        if logs:
            self._log(losses)
        if trainer.profile_steps:
            self._profile(self.step - self._first_step - _WARM_UP_STEPS)
        if draws:
            self._draw_point()
        if self._eval_rows and self.step - self._first_step == _WARM_UP_STEPS:
            self._eval_rows.read_ahead()
        self._saver.poll(self.step)
        if logs and not is_last:
            is_best = evaluates and self._evaluate()
            if self._should_stop() and not self.is_over:
                self._saver.save(self.step, self._notes())
                raise StoppedError(
                    f"stopped and saved at step {self.step}.\n{how_to_resume(self._job.run_dir)}"
                )
            if not self.is_over and self._should_save(saves, is_best):
                self._saver.save_beside_training(self.step, self._notes())
        self._since = time.perf_counter()

    def finish(self) -> None:
        job, trainer, stopping = self._job, self._trainer, self._stopping
        self._tracing.close()
        if self._evaluation is None:
            self._evaluate()
        self._saver.wait()
        if self._saver.saved_step != self.step:
            self._saver.save(self.step, self._notes())
        elif self._has_new_eval_rows:
            self._saver.amend(self.step, self._notes())
        evaluation, described_step, best = self._evaluation, self.step, job.checkpoints.best()
        ended = stopping.stop_reason(trainer) or "steps"
        # The step that reaches a log loss need not have the best AUC.
        if best and best.step != self.step and (trainer.patience or job.test) and ended != "target":
            best.load_model(self._learner.state())
            if trainer.patience and job.eval:
                evaluation, described_step = self._score(job.eval), best.step
        elif job.test:
            self._swap_averages()
        test = self._score(job.test) if job.test else None
        scores = evaluation.scores(self._learner) if evaluation else None
        file = job.run_dir / SCORES_FILE
        self._saver.on_first_worker(
            self.step, lambda: scores.write(job.run_dir) if scores else file.delete()
        )
        timing = self._warm if self._warm.rows else self._cold
        self._report(
            Finished(
                self.step,
                examples_per_second=timing.examples_per_second if timing.rows else None,
                input_wait_share=timing.input_wait_share if timing.rows else None,
                eval=evaluation.metrics if evaluation else None,
                test=test.metrics if test else None,
                checkpoint_step=described_step,
                ended=ended,
                best_step=stopping.best_step,
                seconds_to_target=stopping.seconds if ended == "target" else None,
                dense_parameters=self._learner.dense_parameters,
            )
        )

    def _is_due(self, interval: int | str) -> bool:
        return bool(interval) and (self.step - self._job.first_step) % int(interval) == 0

    def _seconds(self) -> float:
        return float(time.perf_counter() - self._began)

    def _report(self, event: StepEvent | Message) -> None:
        if self._worker.rank == 0:
            self._reporter.report(event)

    def _epoch(self) -> float:
        order = self._job.order
        return order.rows_before(self.step - self._job.first_step) / order.rows

    def _finite_losses(self) -> list[float]:
        """Since the last line of history."""
        losses = [float(loss) for loss in self._losses]
        for step, loss in enumerate(losses, self.step - len(losses) + 1):
            if not math.isfinite(loss):
                raise self._saver.diverged(f"the loss is {loss}", step)
        return losses

    def _log(self, losses: Sequence[float]) -> None:
        rates = self._job.rates(self.step - 1, self._stopping.rate_factor)
        timing = self._recent if self._recent.rows else self._cold
        self._report(
            Trained(
                self.step,
                rows=self._job.rows_before(self.step),
                epoch=self._epoch(),
                seconds=self._seconds(),
                loss=sum(losses) / len(losses),
                embedding_learning_rate=rates.embedding,
                dense_learning_rate=rates.dense,
                examples_per_second=timing.examples_per_second,
                input_wait_share=timing.input_wait_share,
            )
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

    def _should_save(self, is_due: bool, is_best: bool) -> bool:
        trainer = self._trainer
        if is_best and (trainer.patience or self._job.test):  # `finish` may load it
            return True
        if not (trainer.checkpoint_every and (is_due or is_best)):
            return False
        return trainer.checkpoint_every != "auto" or self._saver.is_worth_saving()

    def _evaluate(self) -> bool:
        """Says whether the result is the best so far."""
        if self._job.eval is None:
            return False
        self._evaluation = evaluation = self._score_average(self._job.eval)
        metrics, stopping = evaluation.metrics, self._stopping
        is_regular = self._is_due(self._trainer.eval_every)
        scores = metrics["auc"], metrics["log_loss"]
        is_best = stopping.update(self.step, *scores, self._seconds(), self._trainer, is_regular)
        self._report(
            Evaluated(self.step, metrics, self._epoch(), stopping.seconds, evaluation.is_constant)
        )
        return is_best

    def _draw_point(self) -> None:
        """It counts for nothing: no checkpoint, and not the best step."""
        assert self._job.eval is not None
        found = self._score_average(self._job.eval)
        self._report(
            Evaluated(self.step, found.metrics, self._epoch(), self._seconds(), found.is_constant)
        )

    def _score_average(self, split: Split) -> Evaluation:
        """With the weights themselves, where the run keeps no average."""
        self._swap_averages()
        evaluation = self._score(split)
        self._swap_averages(back=True)
        return evaluation

    def _swap_averages(self, back: bool = False) -> None:
        if self._trainer.ema_decay:
            swap_averages(self._learner.state(), back)

    def _score(self, split: Split) -> Evaluation:
        self._report(Evaluating(self.step))
        kept = self._eval_rows if split is self._job.eval else None
        feed = kept or self._job.eval_feed(self._worker, split)
        try:
            stride = Scores.stride(split.source.rows)
            return evaluate(self._learner, feed.batches(), split.encoding, stride)
        except DivergedError as error:
            raise self._saver.diverged(error, self.step) from None

    def _on_saved(self, step: int) -> None:
        self._report(Saved(step))

    def _notes(self) -> dict[str, Any]:
        return {
            "auc": self._evaluation.metrics["auc"] if self._evaluation else None,
            "eval_rows": self._job.eval_rows,
            "timing": vars(self._warm),
            "seconds": self._seconds(),
            "standing": vars(self._stopping),
        }
