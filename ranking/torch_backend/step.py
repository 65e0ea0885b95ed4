"""A network with its embeddings and optimizers, and one step of training it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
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
from ranking.torch_backend.collectives import SumWithGradient, no_wait, start_sum
from ranking.torch_backend.cuda.compiled import Checked, compiled
from ranking.torch_backend.cuda.graph import Tensors
from ranking.torch_backend.embeddings.bags import Bags, FixedBags
from ranking.torch_backend.embeddings.engine import Engine
from ranking.torch_backend.embeddings.interface import Embeddings
from ranking.torch_backend.fall_back import Warn
from ranking.torch_backend.layers.batch_norm import BatchNorm
from ranking.torch_backend.models import build_network
from ranking.torch_backend.optimizers import DenseOptimizer, StepScalars
from ranking.torch_backend.precision import Precision

# How far compiled results may be from plain ones. A rounding that turns a ReLU changes a gradient.
_FP32_TOLERANCE, _BF16_TOLERANCE = 0.02, 0.3

Gradients = tuple[Tensor, Tensor, list[Tensor]]  # the loss, the pooled vectors', the parameters'


class RankingModel:
    """A batch to logits [B], with one optimizer for the tables and one for the rest."""

    def __init__(
        self,
        config: Config,
        features: Features,
        embeddings: Embeddings,
        embedding_rate: Tensor,
        device: torch.device,
        workers: int,
        precision: Precision,
    ) -> None:
        self._device, self._smoothing = device, config.trainer.label_smoothing
        self._workers, self._clip_norm = workers, config.optimizer.clip_norm
        self._is_bf16, self._in_transit = precision.is_bf16, precision.in_transit
        self._fixed_bags = FixedBags(features.bag_sizes or (), device)
        self.embeddings = embeddings
        with torch.random.fork_rng(devices=[]):  # a user's model starts alike on every worker
            torch.default_generator.manual_seed(key_of(config.seed, "network"))
            self.network = build_network(config.model, features).to(device)
        prefix = USERS_PREFIX if config.model._target_ else ""
        named = self.network.named_parameters()
        trained = {prefix + name: values for name, values in named if values.requires_grad}
        self.optimizer = DenseOptimizer(trained, config.optimizer.dense, device)
        self._takes_ids = takes_ids(self.network.forward)
        self._engines = engines = [*embeddings.replicated_engines, *embeddings.own_engines]
        decay = config.trainer.ema_decay
        self.average = MovingAverage(self.network, prefix, engines, decay) if decay else None
        self._norms = [layer for layer in self.network.modules() if isinstance(layer, BatchNorm)]
        for norm in self._norms:
            norm.is_distributed = workers > 1
        # All that changes from step to step is on the device, where a CUDA graph can read it.
        self.global_rows = torch.ones((), dtype=torch.float64, device=device)
        self.step_number = torch.ones((), dtype=torch.float64, device=device)
        self.dense_scalars = StepScalars(torch.zeros((), device=device), self.step_number)
        self.embedding_scalars = StepScalars(embedding_rate, self.step_number)
        self._compiled_gradients: Checked | None = None
        self._compiled_update: Checked | None = None

    @property
    def loss_spans_workers(self) -> bool:
        """Whether there are collectives within the network or its loss."""
        return self._workers > 1 and (bool(self._norms) or has_own_loss(self.network))

    def compile(self, warn: Warn, with_network: bool) -> None:
        """Fuses the dense optimizer, and the network with its loss, at the coming step."""
        checked = partial(Checked, workers=self._workers, warn=warn)
        update = partial(self._dense_update, keeps_gradient=True)  # or it would be written back
        self._compiled_update = checked(
            "the optimizer", update, compiled(update), self.optimizer.changed, _FP32_TOLERANCE
        )
        if with_network and not self.loss_spans_workers:
            fast = partial(self._differentiate, compiled(self._loss))
            statistics = [values for norm in self._norms for values in norm.buffers()]
            tolerance = _BF16_TOLERANCE if self._is_bf16 else _FP32_TOLERANCE
            self._compiled_gradients = checked(
                "the network", self._gradients, fast, statistics, tolerance
            )

    def __call__(self, batch: Tensors) -> Tensor:
        bags = self._bags(batch)
        pooled = self.embeddings.pool(bags, self._in_transit, is_training=False)
        outputs = self._outputs(batch["dense"], pooled, self._ids(bags))
        logits: Tensor = logits_in(outputs, len(bags.lengths))
        return logits.flatten()

    def train_step(self, batch: Tensors) -> Tensor:
        """Trains on this worker's share of a batch, and returns the whole batch's loss."""
        bags = self._bags(batch)
        pooled = self.embeddings.pool(bags, self._in_transit, is_training=True)
        for norm in self._norms:
            norm.counted = (batch["weight"] > 0).float()
        loss, grads, dense_grads = (self._compiled_gradients or self._gradients)(
            pooled, batch["dense"], self._ids(bags), batch["label"], batch["weight"]
        )
        return self._apply_gradients(loss, grads, dense_grads)

    def _gradients(self, *inputs: Any) -> Gradients:
        return self._differentiate(self._loss, *inputs)

    def _differentiate(
        self, loss_of: Callable[..., Tensor], pooled: Tensor, *rest: Any
    ) -> Gradients:
        pooled = pooled.detach().requires_grad_()
        loss = loss_of(pooled, *rest)
        if not loss.requires_grad:
            raise without_gradient()
        inputs = [pooled, *self.optimizer.parameters]
        grads, *dense_grads = torch.autograd.grad(loss, inputs, materialize_grads=True)
        return loss.detach(), grads, dense_grads

    def _apply_gradients(self, loss: Tensor, grads: Tensor, dense_grads: list[Tensor]) -> Tensor:
        """The shards are updated while the rest is summed, unless clipping needs that sum."""
        tables = self.embeddings
        small_grads, wait_for_shards = tables.send_gradients(grads)
        numbers, gradients = [loss], [*small_grads, *dense_grads]
        if self._clip_norm:
            wait_for_shards()
            numbers.append(sum((e.squared_norm() for e in tables.own_engines), loss.new_zeros(())))
        dtypes = [torch.float32] * len(numbers) + [self._in_transit] * len(gradients)
        totals, wait_for_sum = numbers + gradients, no_wait
        if self._workers > 1:
            totals, wait_for_sum = start_sum(totals, dtypes)
        if not self._clip_norm:
            wait_for_shards()
            for engine in tables.own_engines:
                engine.step(self.embedding_scalars)
        wait_for_sum()
        numbers, gradients = totals[: len(numbers)], totals[len(numbers) :]
        for kept, total in zip(small_grads, gradients, strict=False):
            kept.copy_(total)
        self.optimizer.receive(gradients[len(small_grads) :])
        if self._clip_norm:
            whole = (engine.squared_norm() for engine in tables.replicated_engines)
            norm = sum(whole, numbers[1] + self.optimizer.squared_norm()).sqrt()
            self._update(self._engines, (self._clip_norm / norm).clamp(max=1))
        else:
            self._update(tables.replicated_engines, None)
        return numbers[0].clone()  # a view would keep all the gradients until the loss is read

    def _update(self, engines: Sequence[Engine], clip: Tensor | None) -> None:
        for engine in engines:
            engine.step(self.embedding_scalars._replace(clip=clip))
        (self._compiled_update or self._dense_update)(*self.dense_scalars._replace(clip=clip))
        if self.average:
            self.average.update(self.step_number)

    def _dense_update(self, *scalars: Any, keeps_gradient: bool = False) -> tuple[()]:
        self.optimizer.step(StepScalars(*scalars), keeps_gradient)
        return ()

    def _loss(
        self, pooled: Tensor, dense: Tensor, ids: Tensor | None, labels: Tensor, weights: Tensor
    ) -> Tensor:
        """This worker's share. The shares add up to the loss, and so do their gradients."""
        outputs, smoothing = self._outputs(dense, pooled, ids), self._smoothing
        targets = labels * (1 - smoothing) + smoothing / 2 if smoothing else labels
        rows = self.global_rows.float()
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

    def _ids(self, bags: Bags) -> Tensor | None:
        return bags.by_row() if self._takes_ids else None

    def _outputs(self, dense: Tensor, pooled: Tensor, ids: Tensor | None) -> Any:
        further = {} if ids is None else {"ids": ids}
        # Its cache of cast weights would outlive an update inside a CUDA graph.
        with torch.autocast(self._device.type, torch.bfloat16, self._is_bf16, cache_enabled=False):
            outputs = self.network(dense, pooled.float(), **further)
        if isinstance(outputs, Mapping):
            return {name: _in_fp32(values) for name, values in outputs.items()}
        return _in_fp32(outputs)


def _in_fp32(values: Any) -> Any:
    return values.float() if isinstance(values, Tensor) and values.is_floating_point() else values
