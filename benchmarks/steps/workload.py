"""What every contender of a step case trains."""

import importlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from benchmarks.case import Contender, Setting, Work
from ranking.core.batch import Batch
from ranking.core.checkpoint import initializers
from ranking.core.checkpoint.initial import initialize
from ranking.core.checkpoint.initializers import Initializer
from ranking.core.checkpoint.state import StateTensor
from ranking.core.config.settings import (
    Config,
    DenseOptimizerConfig,
    EmbeddingOptimizerConfig,
    ModelConfig,
    OptimizerConfig,
    TrainerConfig,
)
from ranking.core.features import MLPERF_BAG_SIZES, Features, offsets_of

# fmt: off
GARDEN_SIZES = (
    39884406, 39043, 17289, 7420, 20263, 3, 7120, 1543, 63, 38532951, 2953546, 403346, 10,
    2208, 11938, 155, 4, 976, 14, 39979771, 25641295, 39664984, 585935, 12972, 108, 36,
)
# fmt: on
EPSILON = 1e-3

_SKEW = 0.05  # an id's frequency falls as its rank to the power -(1 + _SKEW)
_BATCHES = 32  # whose rows are more than the caches hold
# The product keeps freed memory in this way, so the peers may too.
_KEEPING_MEMORY = {
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    "MALLOC_TOP_PAD_": str(64 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
}


@dataclass(frozen=True)
class Workload:
    config: Config
    features: Features
    batches: Sequence[Batch]
    checked_steps: int = 3
    timed_steps: int = 8

    @property
    def rate(self) -> float:
        return float(self.config.optimizer.dense.learning_rate)

    def without_dropout(self) -> "Workload":
        """For comparing values, as no two contenders draw the same masks."""
        return replace(
            self, config=replace(self.config, model=replace(self.config.model, dropout=0))
        )

    def initial(self, name: str, *shape: int) -> np.ndarray:
        """A linear layer's tensor of this name in a checkpoint, as the product starts it."""
        init = self.config.model.cross_init if name.startswith("cross.") else None
        rule = initializers.matrix(init) if len(shape) == 2 else initializers.zeros
        return self._initial(name, shape, rule)

    def table(self, feature: int) -> np.ndarray:
        shape = self.features.vocab_sizes[feature], self.config.model.width
        return self._initial(f"embeddings.{feature}", shape, initializers.table)

    def bags(self, batch: Batch) -> list[np.ndarray]:
        """[B, h] for each feature."""
        edges = offsets_of(self.features.bag_sizes or ())[1:-1]
        return [np.ascontiguousarray(bag) for bag in np.split(batch["ids"], edges, axis=1)]

    def _initial(self, name: str, shape: tuple[int, ...], rule: Initializer) -> np.ndarray:
        values = np.empty(shape, np.float32)
        initialize({name: replace(StateTensor.of_array(values), initializer=rule)}, self.config)
        return values


class Trainer(Protocol):
    """It has converted the batches to its own form beforehand."""

    def train(self, numbers: Sequence[int]) -> list[float]:
        """One step on each of these batches. It returns their losses, once all have run."""

    def logits(self, number: int) -> np.ndarray: ...


def config_of(model: ModelConfig, rule: Any, precision: Any = "fp32", rate: float = 0.01) -> Config:
    dense: Any = "sgd" if rule == "sgd" else "adagrad"
    optimizer = OptimizerConfig(
        embedding=EmbeddingOptimizerConfig(name=rule, learning_rate=rate, epsilon=EPSILON),
        dense=DenseOptimizerConfig(name=dense, learning_rate=rate, epsilon=EPSILON),
    )
    return Config(model=model, optimizer=optimizer, trainer=TrainerConfig(precision=precision))


def model_of(name: Any, width: int) -> ModelConfig:
    layers = ModelConfig(name=name, embedding_dim=width, bottom_mlp=(512, 256), top_mlp=(512, 256))
    return replace(layers, pooling="sum", cross_layers=3, cross_rank=128, structure="stacked")


def generated(
    config: Config,
    setting: Setting,
    one_hot: bool = False,
    cap: int = 1_000_000,
    sizes: Sequence[int] = GARDEN_SIZES,
    rows: int = 2048,
) -> Workload:
    """A bag is a skewed id, and then others that a hash of it spreads over the table."""
    cap, rows = (500, 64) if setting.quick else (cap, rows)
    bag_sizes = (1,) * len(sizes) if one_hot else MLPERF_BAG_SIZES
    num_dense = 0 if config.features.dense_as == "tokens" else 13
    features = Features(num_dense, tuple(min(size, cap) for size in sizes), bag_sizes)
    random = np.random.default_rng(0)

    def bag(size: int, length: int) -> np.ndarray:
        ranks = (1 - random.random((rows, 1)) * (1 - (size + 1) ** -_SKEW)) ** (-1 / _SKEW)
        mixed = (ranks.astype(np.uint64) * 101 + np.arange(length, dtype=np.uint64)) * 0x9E3779B1
        return np.asarray((mixed ^ mixed >> 29) * 0xBF58476D % 2**61 % size, np.int32)

    batches = [
        {
            "label": (random.random(rows) < 0.25).astype(np.float32),
            "weight": np.ones(rows, np.float32),
            "dense": random.random((rows, num_dense), np.float32) * 4,
            "ids": np.hstack(list(map(bag, features.vocab_sizes, bag_sizes))),
        }
        for _ in range(_BATCHES)
    ]
    return Workload(config, features, batches, timed_steps=2 if setting.quick else 8)


def contender(
    name: str,
    trainer: str,
    workload: Callable[[Setting], Workload],
    is_checked: bool = True,
    figures: Callable[[], Mapping[str, float]] = dict,
) -> Contender:
    """`trainer` is a class of this package, as `module.Class`: only its own process imports it."""
    module, _, kind = trainer.partition(".")

    def start(setting: Setting) -> Iterator[Work]:
        work = workload(setting)
        build = getattr(importlib.import_module(f".{module}", __package__), kind)
        model: Trainer = build(work)
        numbers = itertools.cycle(range(len(work.batches)))

        def values() -> dict[str, np.ndarray]:
            checked = build(work.without_dropout()) if work.config.model.dropout else model
            losses = checked.train(list(itertools.islice(numbers, work.checked_steps)))
            return {"losses": np.array(losses), "logits": checked.logits(len(work.batches) - 1)}

        def run() -> int:
            model.train(list(itertools.islice(numbers, work.timed_steps)))
            return work.timed_steps * len(work.batches[0]["label"])

        yield Work(run, values if is_checked else None, figures)

    is_ours = module.startswith("our_")
    uses_peers = module in ("fuxictr_dcn", "torchrec_dlrm", "recommenders")
    return Contender(name, start, uses_peers, {} if is_ours else _KEEPING_MEMORY)
