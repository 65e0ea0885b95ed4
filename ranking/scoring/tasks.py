"""What a worker does to evaluate or to predict. It knows no Ray."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ranking.core.batch import PADDING, Batch
from ranking.core.checkpoint.files import Checkpoint
from ranking.core.config.settings import Config
from ranking.core.features import Features
from ranking.data.loading.order import InShares, Order
from ranking.data.loading.preprocess import Preprocess
from ranking.data.loading.split import Split
from ranking.data.loading.steps import Steps
from ranking.scoring.learners import load_learner, probabilities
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

    def learner(self, worker: Worker, reporter: Reporter) -> Learner:
        def warn(text: str) -> None:
            reporter.report(Message("warning", text))

        return load_learner(self.config, self.features, self.checkpoint, worker, warn)

    def batches(self, worker: Worker, reporter: Reporter, kind: type[Order]) -> Iterator[Batch]:
        rows = self.split.source.rows
        share = min(self.batch_size, -(-rows // worker.count))
        order = kind(rows, share * worker.count, worker.count, seed=None)
        lanes = order.lanes_of(worker.rank, worker.count)
        steps = Steps(self.split, order, range(order.steps_per_epoch), lanes)
        for step, batch in enumerate(worker.make_feed(steps, self.preprocess).batches()):
            if worker.rank == 0:
                done = step * order.batch_size
                reporter.report(Message("status", f"Scoring: {done:,} of {rows:,} rows"))
            yield batch


def evaluate_rows(job: ScoringJob, worker: Worker, reporter: Reporter) -> None:
    learner = job.learner(worker, reporter)
    result = evaluate(learner, job.batches(worker, reporter, InShares), job.split.encoding)
    if worker.rank == 0:
        reporter.report(Scored(result.metrics))


def predict_rows(job: ScoringJob, worker: Worker, reporter: Reporter) -> None:
    """The first worker reports each step's probabilities, so only the driver needs the output."""
    learner, first, unknown = job.learner(worker, reporter), 0, 0
    for batch in job.batches(worker, reporter, Order):
        real = batch["row"] != PADDING
        logits = learner.predict(batch)[real].astype(np.float64)
        unknown += count_unknown_ids(batch, real, job.split.encoding)
        # Keras's gather takes a row that starts with NaN for its own mark.
        logits = learner.gather(np.column_stack([batch["row"][real], logits]))[:, 1]
        values = probabilities(logits, first)
        if worker.rank == 0:
            reporter.report(Predicted(first, values))
        first += len(values)
    unknown = int(learner.gather(np.array([[float(unknown)]])).sum())
    if worker.rank == 0:
        reporter.report(Scored({"unknown_ids": unknown}))
