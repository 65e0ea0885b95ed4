"""The least that a worker holds beside its tables, and the refusal of a step that cannot fit.

Each figure is a lower bound, so that only what cannot fit is refused.
"""

from dataclasses import dataclass

from ranking.core.config.beyond_limits import hidden_widths, layer_counts
from ranking.core.config.optimizers import kind_of
from ranking.core.config.settings import Config
from ranking.core.errors import ConfigError
from ranking.core.features import Features
from ranking.data.loading.reading import held_rows
from ranking.data.loading.split import Split
from ranking.data.loading.steps import Steps
from ranking.data.scan.scan import Scan
from ranking.training.memory import GIB, TableBudget, describe_memory, memory_for_a_worker
from ranking.training.table_fit import remedy_for_tables


@dataclass(frozen=True)
class Need:
    size: int  # in bytes
    what: str
    remedy: str


def ids_per_row(split: Split, scan: Scan | None) -> int:
    """The mean, where bags vary. `scan` is of the split's files."""
    if bag_sizes := split.encoding.features.bag_sizes:
        return sum(bag_sizes)
    if scan is None or not scan.statistics.rows:
        return 0
    return int(scan.statistics.tokens.sum()) // scan.statistics.rows


def dense_need(config: Config, parameters: int) -> Need:
    copies = 2 + len(kind_of(config.optimizer.dense).slots)  # with its gradient and its state
    copies += bool(config.trainer.ema_decay)
    return Need(
        4 * parameters * copies,
        f"{parameters:,} dense parameters with their gradients and optimizer state",
        f"Lower one of {', '.join(dense_keys(config))}",
    )


def dense_keys(config: Config) -> list[str]:
    """The settings that decide the number of dense parameters."""
    return [f"model.{key}" for key in (*layer_counts(config.model), "embedding_dim")]


def batch_need(
    config: Config, features: Features, rows: int, ids: int, key: str, is_training: bool
) -> Need:
    """Of a worker's share of a batch, `rows` rows of `ids` ids, on its way through the model."""
    model, trainer = config.model, config.trainer
    pooled = sum(model.stored_widths(features))
    hidden = hidden_widths(model).get("top_mlp", [])
    if is_training:  # the input, its gradient, and each layer's output; a cross layer has two
        crosses = layer_counts(model).get("cross_layers", 0)
        held = 2 * pooled + sum(hidden) + 2 * crosses * pooled
    else:
        held = max(hidden, default=0)
    is_fp32 = trainer.precision == "fp32" or (
        trainer.precision == "auto" and not config.cluster.use_gpu
    )
    per_row = 4 * (ids + features.num_dense + pooled) + (4 if is_fp32 else 2) * held
    return Need(
        rows * per_row,
        f"a batch of {rows:,} rows of {per_row:,} bytes",
        f"Lower {key}, or one of {', '.join(dense_keys(config))}"
        if is_training
        else f"Lower {key}",
    )


def reading_need(config: Config, steps: Steps, ids: int) -> Need:
    """On Ray other processes decode, and beside a GPU the rows are in other memory."""
    is_here = not (config.cluster.num_workers or config.cluster.use_gpu)
    rows = len(next(steps.blocks())) * steps.batch_size if is_here else 0
    per_row = 4 * (ids + steps.split.encoding.features.num_dense + 4)
    held = 0 if config.cluster.use_gpu else held_rows(steps)
    return Need(
        rows * per_row + (held and held * steps.bytes_per_row),
        f"{max(rows, held):,} rows that are read ahead, of {ids:,} ids each",
        "Lower data.lanes, or use smaller bags, by features.multi_hot_sizes or in the files",
    )


def check_needs(
    config: Config,
    features: Features,
    needs: list[Need],
    workers_here: int,
    is_trained: bool = False,
) -> None:
    budget, available = TableBudget(config, features), memory_for_a_worker(config, workers_here)
    of_tables = 0 if budget.may_use_host_memory else max(budget.table_bytes())
    needed = of_tables + sum(need.size for need in needs)
    if available is None or needed <= available:
        return
    largest = max(needs, key=lambda need: need.size)
    remedy = f"{largest.remedy}."
    if of_tables >= largest.size:
        largest = Need(of_tables, "the embeddings", "")
        remedy = remedy_for_tables(config, features, available - (needed - of_tables), is_trained)
    raise ConfigError(
        f"a step needs at least {needed / GIB:,.2f} GiB on a worker, {largest.size / GIB:,.2f} of "
        f"them for {largest.what}, and its limit is {describe_memory(config, available)}.\n{remedy}"
    )
