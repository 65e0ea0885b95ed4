"""The refusal of tables that will not fit, with the ways out and the memory that each needs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ranking.core.config.optimizers import state_width
from ranking.core.config.overrides import as_overrides
from ranking.core.config.settings import ClusterConfig, Config
from ranking.core.config.torchrec import changes_for_torchrec
from ranking.core.config.typed import flatten, plain
from ranking.core.errors import ConfigError
from ranking.core.features import Features
from ranking.core.system.machine import memory_bytes
from ranking.data.encoding.encoding import Encoding
from ranking.data.splits.earlier_run import starting_key
from ranking.training.memory import GIB, TableBudget, describe_memory, memory_for_a_worker

_MOST_WORKERS = 64
_SHARE_FOR_TABLES = 0.75  # the batch and the dense layers need the rest
_LEANER = {
    "lazy_adam": "no gradient of every row",
    "rowwise_adagrad": "one value of state for each row",
}


@dataclass(frozen=True)
class WayOut:
    overrides: str
    memory_bytes: int  # of the tables and their optimizer state, on the fullest worker
    remark: str


def check_fit(
    config: Config, encoding: Encoding, workers_here: int, is_trained: bool = False
) -> None:
    """Counts the embeddings alone, so that only what cannot fit is refused."""
    budget = TableBudget(config, encoding.features)
    available, needed = memory_for_a_worker(config, workers_here), max(budget.table_bytes())
    if available is None:
        return
    limit, room = describe_memory(config, available), available
    if budget.may_use_host_memory:
        if not workers_here:
            return
        room += memory_bytes() // workers_here
        limit += f" and {(room - available) / GIB:,.2f} GiB of the host's"
    if needed <= room:
        return
    width = max(budget.widths)
    most = "up to " if min(budget.widths) < width else ""
    remedy = remedy_for_tables(config, encoding.features, available, is_trained)
    is_settled = is_trained or starting_key(config)
    if encoding.encoded and config.data.format != "synthetic" and not is_settled:
        remedy += " Large ids can be hashed, with data.encoded=false."
    raise ConfigError(
        f"the embeddings need {needed / GIB:,.2f} GiB on a worker ({max(budget.rows()):,} rows × "
        f"({most}{width} weights + {state_width(config, width)} of optimizer state) × 4 "
        f"bytes), and it has {limit}.\n{remedy}"
    )


def remedy_for_tables(config: Config, features: Features, available: int, is_trained: bool) -> str:
    if is_trained:
        return _listed(_more_workers(config, features, available))
    sizes = "shared_table_rows" if features.is_shared else "vocab_sizes"
    ways = _listed(ways_out(config, features, available))
    if starting_key(config):
        return ways
    return f"{ways}\nOr lower features.{sizes} or model.embedding_dim."


def ways_out(config: Config, features: Features, available: int) -> Iterator[WayOut]:
    """Each by itself. `available` is a worker's memory."""
    if not starting_key(config):  # whose run settles the tables
        yield from _shared_table(config, features, available)
    if not config.continue_from:  # and the optimizer
        yield from _leaner_optimizers(config, features)
    yield from _more_workers(config, features, available)
    if not (config.continue_from and changes_for_torchrec(config)):
        yield from _host_memory(config, features)


def _listed(ways: Iterator[WayOut]) -> str:
    each = (f"{w.memory_bytes / GIB:,.2f} GiB with {w.overrides} ({w.remark})" for w in ways)
    return f"They would need {'; or '.join(each)}."


def _need(config: Config, features: Features) -> int:
    return max(TableBudget(config, features).table_bytes())


def _way(config: Config, features: Features, changes: dict[str, Any], remark: str) -> WayOut:
    """`changes` are by dotted key."""
    settings = flatten(plain(config))
    changes = {key: value for key, value in changes.items() if settings[key] != value}
    for key, value in changes.items():
        config = _changed(config, key, value)
    return WayOut(" ".join(as_overrides(changes)), _need(config, features), remark)


def _changed(group: Any, key: str, value: Any) -> Any:
    name, _, rest = key.partition(".")
    return replace(group, **{name: _changed(getattr(group, name), rest, value) if rest else value})


def _shared_table(config: Config, features: Features, available: int) -> Iterator[WayOut]:
    widths = config.model.embedding_dim
    one_width = {"model.embedding_dim": max(widths)} if isinstance(widths, tuple) else {}
    for rows in (2**power for power in range(30, 9, -1) if 2**power < sum(features.table_sizes)):
        shared = replace(features, vocab_sizes=(rows,) * features.num_sparse, is_shared=True)
        if _need(config, shared) <= _SHARE_FOR_TABLES * available:
            changes = {"features.shared_table_rows": rows} | one_width
            yield _way(config, shared, changes, "one table for all features")
            return


def _leaner_optimizers(config: Config, features: Features) -> Iterator[WayOut]:
    for name, remark in _LEANER.items():
        settings = {"name": name, "l2": 0, "weight_decay": 0}
        changes = {f"optimizer.embedding.{key}": value for key, value in settings.items()}
        way = _way(config, features, changes, remark)
        if way.memory_bytes < _need(config, features):
            yield way


def _more_workers(config: Config, features: Features, available: int) -> Iterator[WayOut]:
    workers, remark = max(2, config.cluster.num_workers), "sharded over as many GPUs or machines"
    if config.framework == "keras" and config.model._target_:
        remark += ", with the model as a Keras 3 layer"
    small = min(config.cluster.max_replicated_rows, ClusterConfig.max_replicated_rows)
    sharded = {"framework": "torch", "cluster.max_replicated_rows": small}
    while True:
        way = _way(config, features, sharded | {"cluster.num_workers": workers}, remark)
        fits = way.memory_bytes <= _SHARE_FOR_TABLES * available
        if way.overrides and (fits or workers >= _MOST_WORKERS):
            yield way
            return
        workers *= 2


def _host_memory(config: Config, features: Features) -> Iterator[WayOut]:
    if not TableBudget(config, features).may_use_host_memory:
        changes = {"trainer.embedding_kernels": "torchrec", "cluster.use_gpu": True}
        changes |= changes_for_torchrec(config)
        yield _way(config, features, changes, "in the host's memory, behind a cache on the GPU")
