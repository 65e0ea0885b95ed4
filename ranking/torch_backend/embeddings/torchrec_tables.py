"""The embeddings in TorchRec: its collectives, and FBGEMM's kernels with their fused optimizers."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional
from torchrec import KeyedJaggedTensor
from torchrec.distributed import fbgemm_qcomm_codec as codec
from torchrec.distributed.batched_embedding_kernel import BatchedFusedEmbeddingBag
from torchrec.distributed.collective_utils import invoke_on_rank_and_broadcast_result
from torchrec.distributed.comm_ops import set_gradient_division
from torchrec.distributed.types import CommOp, ShardingEnv

from ranking.core.checkpoint.placement import Shard
from ranking.core.checkpoint.state import State, StateTensor
from ranking.core.checkpoint.tables import group_by_width
from ranking.core.config.optimizers import kind_of
from ranking.core.config.settings import Config
from ranking.core.errors import ConfigError
from ranking.core.features import Features, offsets_of
from ranking.torch_backend.collectives import Wait, concatenate_across_workers, no_wait
from ranking.torch_backend.embeddings.bags import Bags
from ranking.torch_backend.embeddings.engine import Engine
from ranking.torch_backend.embeddings.torchrec_plan import (
    Hardware,
    Plan,
    RowSharder,
    collection_of,
    gradient_scale,
    padded,
    plan_tables,
)
from ranking.torch_backend.fall_back import Warn
from ranking.torch_backend.state import state_tensor


class TorchRecTables:
    """`Embeddings` that update themselves as their gradient arrives, at the step's `rate`."""

    replicated_engines: Sequence[Engine] = ()
    own_engines: Sequence[Engine] = ()

    def __init__(
        self,
        config: Config,
        features: Features,
        device: torch.device,
        workers: int,
        in_transit: torch.dtype,
        rate: Tensor,
        warn: Warn,
    ) -> None:
        self._config, self._features, self._workers, self._rate = config, features, workers, rate
        self._widths = config.model.stored_widths(features)
        self._sizes = torch.tensor(features.vocab_sizes, dtype=torch.int32, device=device)
        scales = [gradient_scale(config, width) for width in self._widths]
        self._scales = torch.tensor(scales, device=device)[:, None]
        set_gradient_division(False)  # the workers' losses add up, where it expects a mean
        hardware = Hardware.of_workers(config, device, workers)
        with _process_group(workers) as group:
            plan = _agreed_plan(config, features, hardware, group)
            self._sharded = RowSharder(qcomm_codecs_registry=_codecs(in_transit)).shard(
                collection_of(config, features), plan, ShardingEnv.from_process_group(group), device
            )
        if on_host := sum(table.compute_kernel != "fused" for table in plan.values()):
            warn(
                f"TorchRec keeps {on_host} of {len(plan)} tables in host memory, as the GPUs have "
                "no room for them. Their lookups are slower."
            )
        parts = (part for lookup in self._sharded._lookups for part in lookup.modules())
        self._kernels = [part for part in parts if isinstance(part, BatchedFusedEmbeddingBag)]
        self._rate_factors = [kernel.emb_module.get_learning_rate() for kernel in self._kernels]
        self._keys = self._sharded._embedding_names  # the features, in the order of its vectors
        order = list(map(int, self._keys))
        self._order = torch.tensor(order, device=device)
        self._columns = torch.tensor(_columns(order, self._widths), device=device)
        self._most_rows: dict[bool, int] = {}
        self._has_cached_rows = False

    def state(self) -> State:
        state: State = {}
        optimizer, sizes = self._config.optimizer.embedding, self._features.table_sizes
        for kernel in self._kernels:
            tables = kernel.config.embedding_tables
            slots = kernel.emb_module.split_optimizer_states()  # empty for SGD
            for at, weights in enumerate(kernel.split_embedding_weights()):
                start = tables[at].local_metadata.shard_offsets[0]
                shard = Shard(int(tables[at].name), start, start + len(weights))
                (group,) = group_by_width(sizes, self._widths, [shard])
                views = {
                    slot: self._view(slots[at][number], group.width)
                    for number, slot in enumerate(kind_of(optimizer).slots)
                }
                state |= group.state(self._view(weights, group.width), views, optimizer)
        return state

    def pool(self, bags: Bags, dtype: torch.dtype, is_training: bool) -> Tensor:
        if is_training:  # FBGEMM takes it with the lookup
            rate = float(self._rate)
            for kernel, factor in zip(self._kernels, self._rate_factors, strict=True):
                kernel.emb_module.set_learning_rate(rate * factor)
        # FBGEMM would take row 0 for an id that is outside its table.
        ids = bags.ids[(bags.ids >= 0) & (bags.ids < bags.spread(self._sizes))]
        counts = bags.count_below(self._sizes)
        self._has_cached_rows = True
        with torch.set_grad_enabled(is_training):
            sums = functional.pad(self._sums(ids, counts, is_training), (0, 1))
            pooled = sums.index_select(1, self._columns).view(*counts.shape, -1)
            if self._config.model.pooling == "mean":
                pooled = pooled / counts.clamp(min=1)[:, :, None]
        self._pooled = pooled
        return pooled.detach().to(dtype)

    def send_gradients(self, grads: Tensor) -> tuple[list[Tensor], Wait]:
        self._pooled.backward(grads.float() * self._scales)
        return [], no_wait

    def _sums(self, ids: Tensor, counts: Tensor, is_training: bool) -> Tensor:
        """Of the bags [B, F], side by side in TorchRec's order."""
        sums: Tensor
        if self._workers == 1:
            (sums,) = self._sharded.compute(None, [self._by_feature(ids, counts)])
            return sums
        if is_training not in self._most_rows:  # a worker's are the same from batch to batch
            shares = concatenate_across_workers(counts.new_tensor([len(counts)]))
            self._most_rows[is_training] = int(shares.max())
        # Gloo cannot gather the gradient of unequal shares, so empty bags fill them up.
        empty = counts.new_zeros(self._most_rows[is_training] - len(counts), counts.shape[1])
        sums = self._sharded(self._by_feature(ids, torch.cat([counts, empty]))).wait().values()
        return sums[: len(counts)]

    def _by_feature(self, ids: Tensor, counts: Tensor) -> Any:
        """Our bags lie row after row."""
        bags = torch.arange(counts.numel(), dtype=torch.int32, device=ids.device).view_as(counts)
        lengths, ids, _ = torch.ops.fbgemm.permute_1D_sparse_data(
            bags.T[self._order].flatten(), counts.flatten().int(), ids, None, len(ids)
        )
        return KeyedJaggedTensor(self._keys, ids, lengths=lengths, stride=len(counts))

    def _view(self, values: Tensor, width: int) -> StateTensor:
        """Without its padding, and never behind the GPU's cache."""
        tensor = state_tensor(values.view(len(values), -1)[:, :width])

        def read(start: int, stop: int) -> np.ndarray:
            self._empty_cache()
            return tensor.read(start, stop)

        def write(start: int, rows: np.ndarray) -> None:
            self._empty_cache()
            tensor.write(start, rows)

        return StateTensor(tensor.shape, read, write)

    def _empty_cache(self) -> None:
        """Its rows are newer than the table's, and would hide what is written there."""
        if self._has_cached_rows:
            for kernel in self._kernels:
                kernel.flush()
                kernel.purge()
            self._has_cached_rows = False


def _columns(order: Sequence[int], widths: Sequence[int]) -> list[int]:
    """Where each of [F * E] lies among the padded vectors, or else in the zeros that follow."""
    *starts, zeros = offsets_of(tuple(padded(widths[feature]) for feature in order)).tolist()
    return [
        start + column if column < widths[feature] else zeros
        for feature, start in sorted(zip(order, starts, strict=True))
        for column in range(max(widths))
    ]


@contextmanager
def _process_group(workers: int) -> Iterator[Any]:
    """TorchRec needs one to build the tables even of one worker, who then never uses it."""
    if workers > 1:
        yield dist.group.WORLD
        return
    if dist.is_initialized():
        raise ConfigError(
            "trainer.embedding_kernels=torchrec cannot train in a process that has a "
            "torch.distributed group of its own. Set cluster.num_workers=1, or destroy that group."
        )
    hook = sys.excepthook  # which Torch replaces for good
    dist.init_process_group("fake", rank=0, world_size=1)  # it opens no socket
    try:
        yield dist.group.WORLD
    finally:
        dist.destroy_process_group()
        sys.excepthook = hook


def _agreed_plan(config: Config, features: Features, hardware: Hardware, group: Any) -> Plan:
    """The first worker's. The others would wait for ever if it alone raised a refusal."""

    def plan_or_refusal() -> Plan | ConfigError:
        try:
            return plan_tables(config, features, hardware)
        except ConfigError as refusal:
            return refusal

    plan: Plan | ConfigError = invoke_on_rank_and_broadcast_result(group, 0, plan_or_refusal)
    if isinstance(plan, ConfigError):
        raise plan
    return plan


def _codecs(in_transit: torch.dtype) -> dict[str, Any] | None:
    """TorchRec's own choice would be fp16 on a CPU, in which small gradients vanish."""
    if in_transit == torch.float32:
        return None
    codecs = codec.get_qcomm_codecs(codec.QCommsConfig(codec.CommType.BF16, codec.CommType.BF16))
    collectives = CommOp.POOLED_EMBEDDINGS_ALL_TO_ALL, CommOp.POOLED_EMBEDDINGS_REDUCE_SCATTER
    return {collective.name: codecs for collective in collectives}
