"""The refusal of tables that will not fit, with the ways out and the memory that each needs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ranking.core.config.optimizers import state_width
from ranking.core.config.settings import Config
from ranking.core.errors import ConfigError
from ranking.core.features import Features
from ranking.core.system.machine import memory_bytes
from ranking.data.encoding.encoding import Encoding
from ranking.training.memory import GIB, TableBudget, describe_memory, memory_for_a_worker

_MOST_WORKERS = 64
_SHARE_FOR_TABLES = 0.75  # the batch and the dense layers need the rest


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
    if encoding.encoded and config.data.format != "synthetic" and not is_trained:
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
    return f"{ways}\nOr lower features.{sizes} or model.embedding_dim."


def ways_out(config: Config, features: Features, available: int) -> Iterator[WayOut]:
    """Each by itself. `available` is a worker's memory."""
    yield from _shared_table(config, features, available)
    yield from _leaner_optimizers(config, features)
    yield from _more_workers(config, features, available)
    yield from _host_memory(config, features)


def _listed(ways: Iterator[WayOut]) -> str:
    lines = (f"\n  {w.memory_bytes / GIB:,.2f} GiB with {w.overrides}: {w.remark}" for w in ways)
    return "A worker's tables would need:" + "".join(lines)


def _need(config: Config, features: Features) -> int:
    return max(TableBudget(config, features).table_bytes())


def _shared_table(config: Config, features: Features, available: int) -> Iterator[WayOut]:
    for rows in (2**power for power in range(30, 9, -1) if 2**power < sum(features.table_sizes)):
        shared = replace(features, vocab_sizes=(rows,) * features.num_sparse, is_shared=True)
        if (need := _need(config, shared)) <= _SHARE_FOR_TABLES * available:
            yield WayOut(f"features.shared_table_rows={rows}", need, "one table for all features")
            return


def _leaner_optimizers(config: Config, features: Features) -> Iterator[WayOut]:
    now = config.optimizer.embedding
    plain = replace(now, l2=0.0, weight_decay=0.0)
    zeros = "".join(f" optimizer.embedding.{k}=0" for k in ("l2", "weight_decay") if vars(now)[k])
    for leaner, remark in (
        (replace(plain, name="lazy_adam"), "no gradient of every row"),
        (replace(plain, name="rowwise_adagrad"), "one value of state for each row"),
    ):
        changed = replace(config, optimizer=replace(config.optimizer, embedding=leaner))
        if (need := _need(changed, features)) < _need(config, features):
            yield WayOut(f"optimizer.embedding.name={leaner.name}{zeros}", need, remark)


def _more_workers(config: Config, features: Features, available: int) -> Iterator[WayOut]:
    workers = max(1, config.cluster.num_workers)
    while True:
        workers *= 2
        cluster = replace(config.cluster, num_workers=workers)
        need = _need(replace(config, framework="torch", cluster=cluster), features)
        if need <= _SHARE_FOR_TABLES * available or workers >= _MOST_WORKERS:
            break
    remark = "sharded over as many GPUs or machines"
    if config.framework == "keras" and config.model._target_:
        remark += ", with the model as a Keras 3 layer"
    yield WayOut(f"{_in_torch(config)}cluster.num_workers={workers}", need, remark)


def _host_memory(config: Config, features: Features) -> Iterator[WayOut]:
    if config.trainer.embedding_kernels == "torchrec":
        return
    gpu = "" if config.cluster.use_gpu else " cluster.use_gpu=true"
    yield WayOut(
        f"{_in_torch(config)}trainer.embedding_kernels=torchrec{gpu}",
        _need(replace(config, framework="torch"), features),
        "of the host's memory, behind a cache on the GPU",
    )


def _in_torch(config: Config) -> str:
    return "framework=torch " if config.framework == "keras" else ""
