"""Refuses a training job that is beyond a limit or a worker's memory, before anything is built."""

import importlib.util
import math

from ranking.core.config.beyond_limits import (
    check_batch_ids,
    hidden_widths,
    layer_counts,
    refuse_beyond,
)
from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.core.limits import MAX_DENSE_PARAMETERS
from ranking.data.loading.steps import Steps
from ranking.data.splits.splits import Splits
from ranking.training.job import Job
from ranking.training.step_memory import (
    Need,
    batch_need,
    check_needs,
    dense_keys,
    dense_need,
    ids_per_row,
    reading_need,
)
from ranking.training.table_fit import check_fit

_BATCH_KEY = "trainer.global_batch_size"
_FEW_PARAMETERS = 50_000_000  # less than 1 GiB with any optimizer


def check_job_size(job: Job, splits: Splits, workers_here: int) -> None:
    parameters = count_dense_parameters(job) if _is_worth_counting(job) else 0
    check_job_limits(job, splits, parameters)
    check_job_fit(job, splits, parameters, workers_here)


def count_dense_parameters(job: Job) -> int:
    """Torch can build a model without its values, so it counts all but a user's Keras model."""
    if job.config.model._target_ and job.config.framework == "keras":
        from ranking.keras_backend.models import count_parameters
    else:
        from ranking.torch_backend.models import count_parameters
    return count_parameters(job.config.model, job.features)


def check_job_limits(job: Job, splits: Splits, parameters: int) -> None:
    keys = ", ".join(dense_keys(job.config))
    finding = f"{keys} make {{}} dense parameters, for {job.features.num_sparse:,} tables"
    refuse_beyond(MAX_DENSE_PARAMETERS, parameters, finding, "Use fewer or narrower layers.")
    for split, scan, batch_size in (
        (job.train, splits.train_scan, job.order.batch_size),
        (job.eval, splits.eval_scan or splits.train_scan, job.eval_batch_size),
        (job.test, splits.test_scan or splits.train_scan, job.eval_batch_size),
    ):
        if split:
            # Padding takes room only in bags of fixed sizes.
            rows = batch_size if split.encoding.bag_sizes else min(batch_size, split.source.rows)
            key = _BATCH_KEY if batch_size == job.order.batch_size else None
            check_batch_ids(rows, ids_per_row(split, scan), key)


def check_job_fit(job: Job, splits: Splits, parameters: int, workers_here: int) -> None:
    check_fit(job.config, job.encoding, workers_here)
    check_needs(job.config, job.features, _needs(job, splits, parameters), workers_here)


def _needs(job: Job, splits: Splits, parameters: int) -> list[Need]:
    config, order = job.config, job.order
    lanes = order.lanes_of(0, max(1, config.cluster.num_workers))
    steps = Steps(job.train, order, job.steps_to_read(0), lanes)
    ids = ids_per_row(job.train, splits.train_scan)
    if job.train.encoding.bag_sizes is None:  # padding has none
        ids = ids * order.rows // (order.steps_per_epoch * order.batch_size)
    return [
        dense_need(config, parameters),
        batch_need(config, job.features, steps.batch_size, ids, _BATCH_KEY, is_training=True),
        reading_need(config, steps, ids),
    ]


def _is_worth_counting(job: Job) -> bool:
    """Counting loads Torch, which takes seconds, and would build a user's model in full."""
    model = job.config.model
    if model._target_ or importlib.util.find_spec("torch") is None:
        return False
    return rough_ceiling(model, job.features) > _FEW_PARAMETERS


def rough_ceiling(model: ModelConfig, features: Features) -> int:
    """As if every layer read all the vectors, or all their pairs, and were the widest.

    Each number among a model's own settings may multiply that.
    """
    vectors, used, layers = features.num_vectors, model.used_settings(), layer_counts(model)
    flat = features.num_dense + vectors * model.width
    widths = [width for sizes in hidden_widths(model).values() for width in sizes]
    own = [used[key] for key in model.declaration.types.keys() - layers.keys()]
    factors = [math.ceil(value) for value in own if isinstance(value, int | float) and value > 1]
    if used.get("cross_rank"):
        widths.append(2 * used["cross_rank"])
    elif factors or any(key.endswith("_layers") for key in layers):
        widths += [2 * flat, *factors]
    widest = max(model.width, *widths, 1)
    longest = max(flat, vectors**2 // 2, widest)
    return (sum(layers.values()) + 2) * longest * widest * math.prod(factors)
