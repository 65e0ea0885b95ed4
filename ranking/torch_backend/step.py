"""A model with its embeddings and optimizers, and one step of training it."""

import math
import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ranking.core.batch import Batch
from ranking.core.checkpoint.state import USERS_PREFIX, State
from ranking.core.config.settings import Config
from ranking.core.config.users_code import check_logits
from ranking.core.features import Features
from ranking.core.kernels.hashing import key_of
from ranking.core.schedule import Rates
from ranking.data.loading.to_torch import to_tensors
from ranking.torch_backend.collectives import concatenate_across_workers, sum_across_workers
from ranking.torch_backend.cuda.graph import GraphedStep, Tensors
from ranking.torch_backend.embeddings.bags import Bags, FixedBags
from ranking.torch_backend.embeddings.engines import Warn, choose_embeddings
from ranking.torch_backend.embeddings.reference import Embeddings
from ranking.torch_backend.embeddings.sharding import ShardedEmbeddings
from ranking.torch_backend.embeddings.tables import Tables
from ranking.torch_backend.layers.batch_norm import BatchNorm
from ranking.torch_backend.models import build_network
from ranking.torch_backend.optimizers import DenseOptimizer, Pace
from ranking.torch_backend.state import state_tensor

_FLOAT_MAX = torch.finfo(torch.float32).max


class TorchLearner:
    """Its tensors hold no values until `state()` is initialized or loaded."""

    def __init__(
        self,
        config: Config,
        features: Features,
        device: torch.device,
        workers: int = 1,
        warn: Warn = warnings.warn,
    ) -> None:
        self._config, self.device, self._workers = config, device, workers
        self._rank = torch.distributed.get_rank() if workers > 1 else 0
        precision = config.trainer.precision
        has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self._is_bf16 = precision == "bf16" or (precision == "auto" and has_bf16)
        self._fixed_bags = FixedBags(features.bag_sizes or (), device)
        kind = choose_embeddings(config, features, device, warn)
        self.embeddings = (
            ShardedEmbeddings(kind, config, features, device)
            if workers > 1
            else Tables(
                kind,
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
            self.model = build_network(config.model, features).to(device)
        self._prefix = USERS_PREFIX if config.model._target_ else ""
        named = self.model.named_parameters()
        trained = {self._prefix + name: values for name, values in named if values.requires_grad}
        self._optimizer = DenseOptimizer(trained, config.optimizer.dense, device)
        self._norms = [layer for layer in self.model.modules() if isinstance(layer, BatchNorm)]
        for norm in self._norms:
            norm.is_distributed = workers > 1
        self.steps_done = 0
        # All that changes from step to step is on the device, where a CUDA graph can read it.
        self._rows, self._count = (torch.ones((), dtype=torch.float64, device=device) for _ in "ab")
        self._dense_pace = Pace(torch.zeros((), device=device), self._count)
        self._embedding_pace = Pace(torch.zeros((), device=device), self._count)
        self._run_step: Callable[[Tensors], Tensor] = self._train_on
        # A graph has fixed shapes, which the reference's and varying bags' are not. It would also
        # freeze whatever a user's model does in Python.
        is_static = features.bag_sizes and kind is not Embeddings and not config.model._target_
        if device.type == "cuda" and config.trainer.cuda_graph and workers == 1 and is_static:
            self._run_step = GraphedStep(self._train_on, warn)

    def state(self) -> State:
        tensors = self.model.state_dict().items()
        weights = {self._prefix + name: state_tensor(values) for name, values in tensors}
        return weights | self._optimizer.state() | self.embeddings.state()

    def step(self, batch: Tensors, global_rows: int, rates: Rates) -> Tensor:
        """Trains on this worker's share of a batch, and returns the whole batch's loss."""
        self.steps_done += 1
        self._rows.fill_(global_rows)
        self._count.fill_(self.steps_done)
        for pace, rate in (self._dense_pace, rates.dense), (self._embedding_pace, rates.embedding):
            pace.rate.fill_(rate if rate <= _FLOAT_MAX else math.inf)  # Torch refuses to round so
        if self._config.model.dropout or self._config.model._target_:  # so that a resume is exact
            torch.manual_seed(key_of(self._config.seed, "dropout", self.steps_done, self._rank))
        if not self.model.training:
            self.model.train()
        return self._run_step(batch)

    def predict(self, batch: Batch) -> np.ndarray:
        if self.model.training:
            self.model.eval()
            self._average_users_buffers()
        tensors = to_tensors(batch, self.device)
        with torch.no_grad():
            pooled = self._pool(self._bags(tensors), is_training=False)
            return self._logits(tensors["dense"], pooled).cpu().numpy()

    def gather(self, rows: np.ndarray) -> np.ndarray:
        if self._workers == 1:
            return rows
        return concatenate_across_workers(torch.tensor(rows, device=self.device)).cpu().numpy()

    def _train_on(self, batch: Tensors) -> Tensor:
        bags, smoothing = self._bags(batch), self._config.trainer.label_smoothing
        pooled = self._pool(bags, is_training=True).requires_grad_()
        for norm in self._norms:
            norm.counted = (batch["weight"] > 0).float()
        targets = batch["label"] * (1 - smoothing) + smoothing / 2 if smoothing else batch["label"]
        logits = self._logits(batch["dense"], pooled)
        loss = binary_cross_entropy_with_logits(logits, targets, batch["weight"], reduction="sum")
        loss = loss / self._rows.float()
        inputs = [pooled, *self._optimizer.parameters]
        grads, *dense_grads = torch.autograd.grad(loss, inputs, materialize_grads=True)
        loss, dense_grads = loss.detach(), self._optimizer.receive(dense_grads)
        if isinstance(self.embeddings, ShardedEmbeddings):
            small_tables = self.embeddings.send_gradients(grads, self._embedding_pace)
            sum_across_workers([loss, *small_tables, *dense_grads])
            self.embeddings.update_small_tables(self._embedding_pace)
        else:
            self.embeddings.update(bags, grads, self._embedding_pace)
        self._optimizer.step(self._dense_pace)
        return loss

    def _pool(self, bags: Bags, is_training: bool) -> Tensor:
        if isinstance(self.embeddings, ShardedEmbeddings):
            return self.embeddings.pool(bags, is_training)
        return self.embeddings.pool(bags)

    def _logits(self, dense: Tensor, pooled: Tensor) -> Tensor:
        # Its cache of cast weights would outlive an update inside a CUDA graph.
        with torch.autocast(self.device.type, torch.bfloat16, self._is_bf16, cache_enabled=False):
            logits: Tensor = self.model(dense, pooled)
        check_logits(tuple(logits.shape), len(pooled))
        return logits.float().flatten()

    def _bags(self, batch: Tensors) -> Bags:
        if "lengths" in batch:
            return Bags(batch["ids"], batch["lengths"])
        return self._fixed_bags.of(batch["ids"])

    def _average_users_buffers(self) -> None:
        """Torch's own batch norm keeps statistics for each worker, and all must predict alike."""
        buffers = [values for values in self.model.buffers() if values.is_floating_point()]
        if self._prefix and self._workers > 1 and buffers:
            sum_across_workers(buffers)
            torch._foreach_div_(buffers, self._workers)
