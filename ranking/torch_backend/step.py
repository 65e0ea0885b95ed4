"""A network with its embeddings and optimizers, and one step of training it."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ranking.core.checkpoint.state import USERS_PREFIX
from ranking.core.config.settings import Config
from ranking.core.config.users_code import check_logits
from ranking.core.features import Features
from ranking.core.kernels.hashing import key_of
from ranking.torch_backend.collectives import sum_across_workers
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
                config.model.table_widths(features.num_sparse),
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
        self._norms = [layer for layer in self.network.modules() if isinstance(layer, BatchNorm)]
        for norm in self._norms:
            norm.is_distributed = workers > 1
        # All that changes from step to step is on the device, where a CUDA graph can read it.
        self.global_rows = torch.ones((), dtype=torch.float64, device=device)
        self.step_number = torch.ones((), dtype=torch.float64, device=device)
        self.dense_scalars = StepScalars(torch.zeros((), device=device), self.step_number)
        self.embedding_scalars = StepScalars(torch.zeros((), device=device), self.step_number)

    def __call__(self, batch: Tensors) -> Tensor:
        return self._logits(batch["dense"], self._pool(self._bags(batch), is_training=False))

    def train_step(self, batch: Tensors) -> Tensor:
        """Trains on this worker's share of a batch, and returns the whole batch's loss."""
        bags, smoothing = self._bags(batch), self._smoothing
        pooled = self._pool(bags, is_training=True).requires_grad_()
        for norm in self._norms:
            norm.counted = (batch["weight"] > 0).float()
        targets = batch["label"] * (1 - smoothing) + smoothing / 2 if smoothing else batch["label"]
        logits = self._logits(batch["dense"], pooled)
        loss = binary_cross_entropy_with_logits(logits, targets, batch["weight"], reduction="sum")
        loss = loss / self.global_rows.float()
        inputs = [pooled, *self.optimizer.parameters]
        grads, *dense_grads = torch.autograd.grad(loss, inputs, materialize_grads=True)
        loss, dense_grads = loss.detach(), self.optimizer.receive(dense_grads)
        if isinstance(self.embeddings, ShardedTables):
            small_tables = self.embeddings.send_gradients(grads, self.embedding_scalars)
            sum_across_workers([loss, *small_tables, *dense_grads])
            self.embeddings.update_small_tables(self.embedding_scalars)
        else:
            self.embeddings.update(bags, grads, self.embedding_scalars)
        self.optimizer.step(self.dense_scalars)
        return loss

    def _bags(self, batch: Tensors) -> Bags:
        if "lengths" in batch:
            return Bags(batch["ids"], batch["lengths"])
        return self._fixed_bags.of(batch["ids"])

    def _pool(self, bags: Bags, is_training: bool) -> Tensor:
        if isinstance(self.embeddings, ShardedTables):
            return self.embeddings.pool(bags, is_training)
        return self.embeddings.pool(bags)

    def _logits(self, dense: Tensor, pooled: Tensor) -> Tensor:
        # Its cache of cast weights would outlive an update inside a CUDA graph.
        with torch.autocast(self._device.type, torch.bfloat16, self._is_bf16, cache_enabled=False):
            logits: Tensor = self.network(dense, pooled)
        check_logits(tuple(logits.shape), len(pooled))
        return logits.float().flatten()
