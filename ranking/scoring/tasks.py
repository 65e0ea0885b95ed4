"""What a worker does to evaluate or to predict. It knows no Ray."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ranking.core.batch import PADDING, Batch
from ranking.core.checkpoint.files import Checkpoint
from ranking.core.config.settings import Config
from ranking.core.features import Features
from ranking.data.loading.order import InShares, Order
from ranking.data.loading.preprocess import Preprocess
from ranking.data.loading.split import Split
from ranking.data.loading.steps import Steps
from ranking.scoring.importance import Importance
from ranking.scoring.learners import load_learner
from ranking.training.evaluation import count_unknown_ids, evaluate
from ranking.training.events import Message, Predicted, Reporter, Scored
from ranking.training.job import Worker
from ranking.training.learner import Learner


@dataclass(frozen=True)
class ScoringJob:
    config: Config
    features: Features
    checkpoint: Checkpoint
    split: Split
    batch_size: int  # for each worker
    preprocess: Preprocess | None
    importance: Importance | None = None
    reports_rows: bool = False  # of an evaluation, as `predict_rows` does

    def learner(self, worker: Worker, reporter: Reporter) -> Learner:
        def warn(text: str) -> None:
            reporter.report(Message("warning", text))

        return load_learner(self.config, self.features, self.checkpoint, worker, warn)

    def batches(
        self, worker: Worker, reporter: Reporter, kind: type[Order], title: str = "Scoring"
    ) -> Iterator[Batch]:
        rows = self.split.source.rows
        share = min(self.batch_size, -(-rows // worker.count))
        order = kind(rows, share * worker.count, worker.count, seed=None)
        lanes = order.lanes_of(worker.rank, worker.count)
        steps = Steps(self.split, order, range(order.steps_per_epoch), lanes)
        for step, batch in enumerate(worker.make_feed(steps, self.preprocess).batches()):
            if worker.rank == 0:
                done = step * order.batch_size
                reporter.report(Message("status", f"{title}: {done:,} of {rows:,} rows"))
            yield batch


@dataclass
class _RowReporter:
    """Predicts, and the first worker reports each step's rows, so only the driver needs more."""

    learner: Learner
    worker: Worker
    reporter: Reporter
    first_row: int = 0

    def predict(self, batch: Batch) -> np.ndarray:
        logits, real = self.learner.predict(batch), batch["row"] != PADDING
        # Keras's gather takes a row that starts with NaN for its own mark.
        own = np.column_stack([batch["row"], logits, batch["label"], batch["weight"]])[real]
        scored = self.learner.gather(own)[:, 1:].astype(np.float32)
        if self.worker.rank == 0:
            self.reporter.report(Predicted(self.first_row, scored))
        self.first_row += len(scored)
        return logits


def evaluate_rows(job: ScoringJob, worker: Worker, reporter: Reporter) -> None:
    learner, split = job.learner(worker, reporter), job.split
    predict = _RowReporter(learner, worker, reporter).predict if job.reports_rows else None
    batches = job.batches(worker, reporter, Order if job.reports_rows else InShares)
    metrics = evaluate(learner, batches, split.encoding, predict=predict).metrics
    if job.importance:
        plain = partial(
            replace(job, preprocess=None).batches, worker, reporter, InShares, "Permuting"
        )
        metrics["importance"] = job.importance.measure(
            learner, plain, split.source.rows, split.encoding, job.preprocess
        )
    if worker.rank == 0:
        reporter.report(Scored(metrics))


def predict_rows(job: ScoringJob, worker: Worker, reporter: Reporter) -> None:
    learner, unknown = job.learner(worker, reporter), 0
    rows = _RowReporter(learner, worker, reporter)
    for batch in job.batches(worker, reporter, Order):
        rows.predict(batch)
        unknown += count_unknown_ids(batch, batch["row"] != PADDING, job.split.encoding)
    unknown = int(learner.gather(np.array([[float(unknown)]])).sum())
    if worker.rank == 0:
        reporter.report(Scored({"unknown_ids": unknown}))
