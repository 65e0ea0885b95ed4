"""Where TorchRec's planner puts the tables, on the memory that the workers have."""

import math
import socket
import zlib
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.optim import _apply_optimizer_in_backward
from torch.distributed.remote_device import _remote_device
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, optim
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints
from torchrec.distributed.planner.proposers import GreedyProposer, UniformProposer
from torchrec.distributed.planner.storage_reservations import FixedPercentageStorageReservation
from torchrec.distributed.planner.types import (
    KernelConfig,
    PlannerError,
    TopologyFactory,
    TrainerConfig,
)

from ranking.core.config.optimizers import for_optimizer, kind_of
from ranking.core.config.settings import Config
from ranking.core.errors import ConfigError
from ranking.core.features import Features
from ranking.core.system.machine import memory_bytes
from ranking.torch_backend.collectives import concatenate_across_workers
from ranking.training.memory import GIB

Plan = dict[str, Any]  # TorchRec's `ParameterSharding`, by the table's name

_OPTIMIZERS = {"sgd": optim.SGD, "adagrad": optim.Adagrad, "rowwise_adagrad": optim.RowWiseAdagrad}
_KERNELS = ["fused", "fused_uvm_caching", "fused_uvm"]  # the last two keep a table on the host
_RESERVED = 0.25  # of a GPU's memory, for the dense layers and the batch


@dataclass(frozen=True)
class Hardware:
    devices: tuple[torch.device, ...]  # each worker's
    workers_on_a_host: int
    gpu_bytes: int  # of the worker that has least, as is the next
    host_bytes: int

    @staticmethod
    def of_workers(config: Config, device: torch.device, workers: int) -> "Hardware":
        """Each of them must call it."""
        is_gpu = device.type == "cuda"
        gpu = torch.cuda.get_device_properties(device).total_memory if is_gpu else 0
        own = zlib.crc32(socket.gethostname().encode()), device.index or 0, gpu, memory_bytes()
        facts = torch.tensor([own], device=device)
        if workers > 1:
            facts = concatenate_across_workers(facts)
        hosts, indexes, gpus, totals = facts.T.tolist()
        sharing = Counter(hosts)
        gpu, host = min(gpus), min(n // sharing[at] for at, n in zip(hosts, totals, strict=True))
        if (limit := config.cluster.worker_memory_gib) != "auto":
            gpu, host = (int(limit * GIB), host) if is_gpu else (0, int(limit * GIB))
        devices = tuple(torch.device("cuda", index) if is_gpu else device for index in indexes)
        return Hardware(devices, math.gcd(*sharing.values()), gpu, host)


class RowSharder(EmbeddingBagCollectionSharder):
    """Whole tables or ranges of rows, as a checkpoint has them.

    Columns would each get a row-wise accumulator, and replicas have no fused optimizer.
    """

    def sharding_types(self, compute_device_type: str) -> list[str]:
        return ["table_wise", "row_wise"]


def padded(width: int) -> int:
    """FBGEMM takes only multiples of 4."""
    return -(-width // 4) * 4


def gradient_scale(config: Config, width: int) -> float:
    """Row-wise Adagrad's mean of squares would count the padding.

    A gradient that is larger by this, at a rate that is smaller by it, gives the same
    accumulator and the same update as no padding does.
    """
    is_rowwise = kind_of(config.optimizer.embedding).is_rowwise
    return math.sqrt(padded(width) / width) if is_rowwise else 1.0


def collection_of(config: Config, features: Features) -> Any:
    """Without values. Tables and features are named by their numbers."""
    settings, widths = config.optimizer.embedding, config.model.stored_widths(features)
    tables = [
        EmbeddingBagConfig(
            num_embeddings=rows,
            embedding_dim=padded(widths[table]),
            name=str(table),
            feature_names=list(map(str, features.readers_of(table))),
            init_fn=lambda values: values,
        )
        for table, rows in enumerate(features.table_sizes)
    ]
    collection = EmbeddingBagCollection(tables, device=torch.device("meta"))
    optimizer = for_optimizer(_OPTIMIZERS, settings, "TorchRec")
    for name, table in collection.embedding_bags.items():
        # TorchRec joins only tables of the same rate in one kernel. Each step sets the real one.
        options = {"lr": 1 / gradient_scale(config, widths[int(name)]), "eps": settings.epsilon}
        _apply_optimizer_in_backward(optimizer, [table.weight], options, register_hook=False)
    return collection


def plan_tables(config: Config, features: Features, hardware: Hardware) -> Plan:
    workers, device_type = len(hardware.devices), hardware.devices[0].type
    topology = TopologyFactory.create_topology(
        TrainerConfig(workers, hardware.workers_on_a_host, hardware.gpu_bytes, hardware.host_bytes),
        kernel_config=KernelConfig(device_type),
    )
    lookups = features.bag_sizes or (1,) * features.num_sparse  # of each feature
    constraints = {
        str(table): ParameterConstraints(
            # With fewer rows, the last worker's range could be empty.
            sharding_types=None if rows >= workers**2 > 1 else ["table_wise"],
            compute_kernels=_KERNELS,
            pooling_factors=[lookups[feature] for feature in features.readers_of(table)],
        )
        for table, rows in enumerate(features.table_sizes)
    }
    planner = EmbeddingShardingPlanner(
        topology,
        batch_size=-(-int(config.trainer.global_batch_size) // workers),
        storage_reservation=FixedPercentageStorageReservation(_RESERVED),
        # Its default ones, without the grid search of up to 10,000 plans.
        proposer=[GreedyProposer(), GreedyProposer(use_depth=False), UniformProposer()],
        stats=[],
        constraints=constraints,
    )
    try:
        plan: Plan = planner.plan(collection_of(config, features), [RowSharder()]).plan[""]
    except PlannerError as error:
        raise _no_room(hardware) from error
    # It takes a worker's GPU from its rank, and Ray may have given it another.
    for table in plan.values():
        for rank, shard in zip(table.ranks, table.sharding_spec.shards, strict=True):
            shard.placement = _remote_device(f"rank:{rank}/{hardware.devices[rank]}")
    return plan


def _no_room(hardware: Hardware) -> ConfigError:
    on_gpu = f"{hardware.gpu_bytes / GIB:,.2f} GiB on its GPU and " if hardware.gpu_bytes else ""
    return ConfigError(
        f"TorchRec's planner finds no room for the embeddings, where a worker has {on_gpu}"
        f"{hardware.host_bytes / GIB:,.2f} GiB of host memory.\n"
        "Lower features.vocab_sizes, model.embedding_dim or trainer.global_batch_size, or spread "
        "them over more machines with cluster.num_workers."
    )
