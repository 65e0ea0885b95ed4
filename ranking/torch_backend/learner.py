"""A Torch model as the loop and the supervisor see it: steps, state, predictions and workers."""

import gc
import math
import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ranking.core.batch import Batch
from ranking.core.checkpoint.state import State
from ranking.core.config.settings import Config
from ranking.core.features import Features
from ranking.core.kernels.hashing import key_of
from ranking.core.schedule import Rates
from ranking.data.loading.to_torch import to_tensors
from ranking.torch_backend.collectives import concatenate_across_workers, start_sum
from ranking.torch_backend.cuda.graph import GraphedStep, Tensors
from ranking.torch_backend.embeddings.choice import choose_engine, our_tables, torchrec_tables
from ranking.torch_backend.embeddings.engine import Engine
from ranking.torch_backend.embeddings.reference import ReferenceEngine
from ranking.torch_backend.fall_back import Warn
from ranking.torch_backend.precision import choose_precision
from ranking.torch_backend.state import network_state
from ranking.torch_backend.step import RankingModel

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
        self.device, self._workers, self._seed = device, workers, config.seed
        self._rank = torch.distributed.get_rank() if workers > 1 else 0
        self._is_users = bool(config.model._target_)
        if device.type == "cuda":
            gc.collect()  # a compiled model refers to itself, so an earlier run's may hold the GPU
        precision = choose_precision(config, device, workers, warn)
        rate, dtype = torch.zeros((), device=device), precision.in_transit
        if config.trainer.embedding_kernels == "torchrec":
            engine = None
            tables = torchrec_tables(config, features, device, workers, dtype, rate, warn)
        else:
            engine = choose_engine(config, features, device, warn, dtype)
            tables = our_tables(engine, config, features, device, workers)
        self.model = RankingModel(config, features, tables, rate, device, workers, precision)
        self.dense_parameters = sum(values.numel() for values in self.model.optimizer.parameters)
        self.steps_done = 0
        self._run_step: Callable[[Tensors], Tensor] = self.model.train_step
        if device.type == "cuda":
            # Both would freeze whatever a user's model does in Python.
            self.model.compile(warn, with_network=not self._is_users)
            fits_graph = _has_fixed_shapes(config, features, engine) and not self._is_users
            if config.trainer.cuda_graph and fits_graph and not self.model.loss_spans_workers:
                self._run_step = GraphedStep(self.model.train_step, warn)

    def state(self) -> State:
        model = self.model
        state = network_state(model.network, self._is_users) | model.optimizer.state()
        return state | model.embeddings.state() | (model.average.state() if model.average else {})

    def step(self, batch: Tensors, global_rows: int, rates: Rates) -> Tensor:
        """Trains on this worker's share of a batch, and returns the whole batch's loss."""
        model = self.model
        self.steps_done += 1
        model.global_rows.fill_(global_rows)
        model.step_number.fill_(self.steps_done)
        model.dense_scalars.rate.fill_(_as_float32(rates.dense))
        model.embedding_scalars.rate.fill_(_as_float32(rates.embedding))
        self._seed_step()
        if not model.network.training:
            model.network.train()
        return self._run_step(batch)

    def predict(self, batch: Batch) -> np.ndarray:
        if self.model.network.training:
            self.model.network.eval()
            self._average_users_buffers()
        inputs = {name: batch[name] for name in batch if name in ("dense", "ids", "lengths")}
        with torch.no_grad():
            return self.model(to_tensors(inputs, self.device)).cpu().numpy()

    def gather(self, rows: np.ndarray) -> np.ndarray:
        if self._workers == 1:
            return rows
        return concatenate_across_workers(torch.tensor(rows, device=self.device)).cpu().numpy()

    def _seed_step(self) -> None:
        """So that a resume repeats whatever a model draws. `torch.manual_seed` is far slower."""
        key = key_of(self._seed, "dropout", self.steps_done, self._rank)
        torch.default_generator.manual_seed(key)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(key)

    def _average_users_buffers(self) -> None:
        """Torch's own batch norm keeps statistics for each worker, and all must predict alike."""
        buffers = [values for values in self.model.network.buffers() if values.is_floating_point()]
        if self._is_users and self._workers > 1 and buffers:
            totals, wait = start_sum(buffers, [values.dtype for values in buffers])
            wait()
            for values, total in zip(buffers, totals, strict=True):
                values.copy_(total / self._workers)


def _has_fixed_shapes(config: Config, features: Features, engine: type[Engine] | None) -> bool:
    """As a graph needs. The reference, and clipping's norm, find the batch's distinct rows.

    Without an engine the tables are TorchRec's, which sends only the ids that there are.
    """
    clips_rows = config.optimizer.clip_norm and not config.optimizer.embedding.updates_all_rows
    return bool(features.bag_sizes) and engine not in (None, ReferenceEngine) and not clips_rows


def _as_float32(rate: float) -> float:
    """Torch refuses to round a number up to infinity."""
    return rate if rate <= _FLOAT_MAX else math.inf
