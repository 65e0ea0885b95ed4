"""What the machines must give a run, so that its devices wait for neither reading nor saving."""

import math
from dataclasses import dataclass, replace

from ranking.cluster.reading_cost import ReadingCost
from ranking.core.config.optimizers import kind_of
from ranking.core.config.settings import Config
from ranking.core.features import MLPERF_BAG_SIZES
from ranking.data.loading.steps import Steps
from ranking.training.job import Job
from ranking.training.memory import TableBudget
from ranking.training.save_cost import expected_seconds
from ranking.training.step_memory import reading_need
from ranking.training.table_cost import passed_bytes

# MLPerf's record, for each of 8 H100, and the work that its model does for a row.
RECORD_ROWS_PER_SECOND = 1_730_000
_RECORD_DENSE_PARAMETERS, _RECORD_LOOKED_UP = 16_044_545, 128 * sum(MLPERF_BAG_SIZES)
_LEAST_STEP_SECONDS = 1e-3  # assumed, for starting a step's kernels
_MEMORY_BYTES_PER_SECOND, _LINK_BYTES_PER_SECOND = 2.5e12, 250e9  # assumed, of an H100 and NVLink


@dataclass(frozen=True)
class HostNeeds:
    """Over all workers."""

    rows_per_second: float  # assumed
    training_seconds: float  # of all the run's steps at that pace
    read_cpu_seconds_per_row: float | None
    cpu_cores: int | None
    stored_bytes_per_row: float | None
    read_bytes_per_second: float | None
    read_memory_bytes: int
    checkpoint_bytes: int  # which is also the memory that a snapshot takes
    snapshot_seconds: float  # for which a save holds training, if there is that memory
    checkpoint_seconds: float  # and if there is not, with storage that takes:
    write_bytes_per_second: float


def host_needs(job: Job, dense_parameters: int, ids: int, cost: ReadingCost) -> HostNeeds:
    """For rows of `ids` ids."""
    budget, order = TableBudget(job.config, job.features), job.order
    sent = bytes_sent(job, dense_parameters) or [0]
    rate = min(
        budget.workers * _rows_per_second(budget, dense_parameters, ids),
        order.batch_size / max(_LEAST_STEP_SECONDS, max(sent) / _LINK_BYTES_PER_SECOND),
    )
    pass_seconds = 2 * passed_bytes(budget) / _MEMORY_BYTES_PER_SECOND  # read and written
    rate /= 1 + rate * pass_seconds / order.batch_size  # each step is that much longer
    reading_cores = None if cost.cpu_seconds is None else math.ceil(rate * cost.cpu_seconds)
    shares = _checkpoint_shares(budget, dense_parameters)
    snapshot, whole = (expected_seconds(max(shares), has_room) for has_room in (True, False))
    return HostNeeds(
        rows_per_second=rate,
        training_seconds=job.own_steps * order.batch_size / rate,
        read_cpu_seconds_per_row=cost.cpu_seconds,
        cpu_cores=None if reading_cores is None else reading_cores + budget.workers,
        stored_bytes_per_row=cost.stored_bytes,
        read_bytes_per_second=cost.stored_bytes and rate * cost.stored_bytes,
        read_memory_bytes=_reading_bytes(job, budget.workers, ids),
        checkpoint_bytes=sum(shares),
        snapshot_seconds=snapshot,
        checkpoint_seconds=whole,
        write_bytes_per_second=sum(shares) / (whole - snapshot),
    )


def bytes_sent(job: Job, dense_parameters: int) -> list[int] | None:
    """By each worker in a step. Keras gathers gradients whose number depends on the data."""
    if job.config.framework != "torch":
        return None
    budget, order = TableBudget(job.config, job.features), job.order
    lanes = (order.lanes_of(rank, budget.workers) for rank in range(budget.workers))
    return budget.bytes_sent([len(order.slots_of(own)) for own in lanes], dense_parameters)


def _rows_per_second(budget: TableBudget, dense_parameters: int, ids: int) -> float:
    """Of one device: the record's, scaled by the products or the lookups, whichever is slower."""
    bags, widths = budget.features.bag_sizes, budget.widths
    bags_or_mean = bags or (max(1, ids / len(widths)),) * len(widths)
    looked_up = sum(size * width for size, width in zip(bags_or_mean, widths, strict=True))
    work = max(dense_parameters / _RECORD_DENSE_PARAMETERS, looked_up / _RECORD_LOOKED_UP)
    return RECORD_ROWS_PER_SECOND / work


def _reading_bytes(job: Job, workers: int, ids: int) -> int:
    """As a run in process counts them, since here it is no matter whose memory they are in."""
    here = replace(job.config, cluster=replace(job.config.cluster, num_workers=0, use_gpu=False))
    shares = (job.order.lanes_of(rank, workers) for rank in range(workers))
    feeds = (Steps(job.train, job.order, job.steps_to_read(0), lanes) for lanes in shares)
    return sum(reading_need(here, steps, ids).size for steps in feeds)


def _checkpoint_shares(budget: TableBudget, dense_parameters: int) -> list[int]:
    """The bytes that each worker saves: its shards, and for the first what all hold too."""
    config, sizes = budget.config, budget.features.vocab_sizes
    row_bytes = [_saved_row_bytes(config, width) for width in budget.widths]
    shares = [
        sum(shard.rows * row_bytes[shard.feature] for shard in own)
        for own in budget.placement.shards
    ]
    copies = 1 + len(kind_of(config.optimizer.dense).slots) + bool(config.trainer.ema_decay)
    shares[0] += 4 * copies * dense_parameters
    shares[0] += sum(sizes[feature] * row_bytes[feature] for feature in budget.placement.replicated)
    return shares


def _saved_row_bytes(config: Config, width: int) -> int:
    slots = kind_of(config.optimizer.embedding).slot_widths(width)
    return 4 * (width * (2 if config.trainer.ema_decay else 1) + sum(slots.values()))
