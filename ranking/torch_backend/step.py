"""A network with its embeddings and optimizers, and one step of training it."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ranking.core.checkpoint.state import USERS_PREFIX
from ranking.core.config.settings import Config
from ranking.core.features import Features
from ranking.core.kernels.hashing import key_of
from ranking.core.network_contract import (
    has_own_loss,
    logits_in,
    own_loss,
    takes_ids,
    without_gradient,
)
from ranking.torch_backend.averaging import MovingAverage
from ranking.torch_backend.collectives import SumWithGradient, sum_across_workers
from ranking.torch_backend.cuda.graph import Tensors
from ranking.torch_backend.embeddings.bags import Bags, FixedBags
from ranking.torch_backend.embeddings.engine import Engine
from ranking.torch_backend.embeddings.sharding import ShardedTables
from ranking.torch_backend.embeddings.tables import Tables
from ranking.torch_backend.layers.batch_norm import BatchNorm
from ranking.torch_backend.models import build_network
from ranking.torch_backend.optimizers import DenseOptimizer, StepScalars


class RankingModel:
    """A batch to logits [B], with one optimizer for the tables and one for the rest."""

    def __init__(
        self,
        config: Config,
        features: Features,
        engine: type[Engine],
        device: torch.device,
        workers: int,
    ) -> None:
        self._device, self._smoothing = device, config.trainer.label_smoothing
        self._workers, self._clip_norm = workers, config.optimizer.clip_norm
        precision = config.trainer.precision
        has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self._is_bf16 = precision == "bf16" or (precision == "auto" and has_bf16)
        self._fixed_bags = FixedBags(features.bag_sizes or (), device)
        self.embeddings = (
            ShardedTables(engine, config, features, device)
            if workers > 1
            else Tables(
                engine,
                range(features.num_sparse),
                features.vocab_sizes,
                config.model.stored_widths(features),
                config.model.pooling == "mean",
                config.optimizer.embedding,
                device,
            )
        )
        with torch.random.fork_rng(devices=[]):  # a user's model starts alike on every worker
            torch.default_generator.manual_seed(key_of(config.seed, "network"))
            self.network = build_network(config.model, features).to(device)
        prefix = USERS_PREFIX if config.model._target_ else ""
        named = self.network.named_parameters()
        trained = {prefix + name: values for name, values in named if values.requires_grad}
        self.optimizer = DenseOptimizer(trained, config.optimizer.dense, device)
        self._takes_ids = takes_ids(self.network.forward)
        decay, engines = config.trainer.ema_decay, self.embeddings.engines
        self.average = MovingAverage(self.network, prefix, engines, decay) if decay else None
        self._norms = [layer for layer in self.network.modules() if isinstance(layer, BatchNorm)]
        for norm in self._norms:
            norm.is_distributed = workers > 1
        # All that changes from step to step is on the device, where a CUDA graph can read it.
        self.global_rows = torch.ones((), dtype=torch.float64, device=device)
        self.step_number = torch.ones((), dtype=torch.float64, device=device)
        self.dense_scalars = StepScalars(torch.zeros((), device=device), self.step_number)
        self.embedding_scalars = StepScalars(torch.zeros((), device=device), self.step_number)

    def __call__(self, batch: Tensors) -> Tensor:
        bags = self._bags(batch)
        outputs = self._outputs(batch["dense"], self._pool(bags, is_training=False), bags)
        logits: Tensor = logits_in(outputs, len(bags.lengths))
        return logits.flatten()

    def train_step(self, batch: Tensors) -> Tensor:
        """Trains on this worker's share of a batch, and returns the whole batch's loss."""
        bags = self._bags(batch)
        pooled = self._pool(bags, is_training=True).requires_grad_()
        for norm in self._norms:
            norm.counted = (batch["weight"] > 0).float()
        loss = self._share_of_loss(self._outputs(batch["dense"], pooled, bags), batch)
        if not loss.requires_grad:
            raise without_gradient()
        inputs = [pooled, *self.optimizer.parameters]
        grads, *dense_grads = torch.autograd.grad(loss, inputs, materialize_grads=True)
        loss, dense_grads = loss.detach(), self.optimizer.receive(dense_grads)
        if isinstance(self.embeddings, ShardedTables):
            small_tables = self.embeddings.send_gradients(grads)
            shards = self.embeddings.own_engines
            squares = torch.zeros(1 if self._clip_norm else 0, device=self._device)
            for engine in shards if self._clip_norm else ():
                squares += engine.squared_norm()
            sum_across_workers([loss, squares, *small_tables, *dense_grads])
            self._update(squares.sum(), [e for e in self.embeddings.engines if e not in shards])
        else:
            self.embeddings.receive(bags, grads)
            self._update(0, self.embeddings.engines)
        return loss

    def _update(self, squares_of_shards: Tensor | int, whole_tables: list[Engine]) -> None:
        clip = None
        if self._clip_norm:
            of_tables = (engine.squared_norm() for engine in whole_tables)
            norm = sum(of_tables, squares_of_shards + self.optimizer.squared_norm()).sqrt()
            clip = (self._clip_norm / norm).clamp(max=1)
        for engine in self.embeddings.engines:
            engine.step(self.embedding_scalars._replace(clip=clip))
        self.optimizer.step(self.dense_scalars._replace(clip=clip))
        if self.average:
            self.average.update(self.step_number)

    def _share_of_loss(self, outputs: Any, batch: Tensors) -> Tensor:
        """The workers' shares add up to the loss, and so do their gradients."""
        weights, smoothing, rows = batch["weight"], self._smoothing, self.global_rows.float()
        targets = batch["label"] * (1 - smoothing) + smoothing / 2 if smoothing else batch["label"]
        logits = logits_in(outputs, len(targets)).flatten()
        if not has_own_loss(self.network):
            total = binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")
            return total / rows

        def mean(values: Tensor) -> Tensor:
            total = (weights * values.flatten().where(weights > 0, 0)).sum()
            return (SumWithGradient.apply(total) if self._workers > 1 else total) / rows

        loss: Tensor = own_loss(self.network, outputs, targets, mean, Tensor)
        return loss.float().reshape(()) / self._workers

    def _bags(self, batch: Tensors) -> Bags:
        if "lengths" in batch:
            return Bags(batch["ids"], batch["lengths"])
        return self._fixed_bags.of(batch["ids"])

    def _pool(self, bags: Bags, is_training: bool) -> Tensor:
        if isinstance(self.embeddings, ShardedTables):
            return self.embeddings.pool(bags, is_training)
        return self.embeddings.pool(bags)

    def _outputs(self, dense: Tensor, pooled: Tensor, bags: Bags) -> Any:
        further = {"ids": bags.by_row()} if self._takes_ids else {}
        # Its cache of cast weights would outlive an update inside a CUDA graph.
        with torch.autocast(self._device.type, torch.bfloat16, self._is_bf16, cache_enabled=False):
            outputs = self.network(dense, pooled, **further)
        if isinstance(outputs, Mapping):
            return {name: _in_fp32(values) for name, values in outputs.items()}
        return _in_fp32(outputs)


def _in_fp32(values: Any) -> Any:
    return values.float() if isinstance(values, Tensor) and values.is_floating_point() else values
