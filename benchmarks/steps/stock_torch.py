"""The models in stock Torch, with a sparse `nn.EmbeddingBag` for each table."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.steps.workload import EPSILON, Workload


def start_as(layer: nn.Module, name: str, work: Workload) -> nn.Module:
    with torch.no_grad():
        for part, values in layer.named_parameters():
            values.copy_(torch.from_numpy(work.initial(f"{name}.{part}", *values.shape)))
    return layer


class Network(nn.Module):
    def __init__(self, work: Workload) -> None:
        super().__init__()
        config, count = work.config.model, work.features.num_vectors

        def linear(name: str, inputs: int, outputs: int, bias: bool = True) -> nn.Module:
            return start_as(nn.Linear(inputs, outputs, bias), name, work)

        def mlp(name: str, *sizes: int) -> nn.Module:
            layers = (linear(f"{name}.{n}", *shape) for n, shape in enumerate(pairwise(sizes)))
            return nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU(True))))

        self.bottom = mlp("bottom", work.features.num_dense, *config.bottom_mlp, config.width)
        self.is_dot, width, rank = config.name == "dlrm", count * config.width, config.cross_rank
        rows, columns = torch.tril_indices(count, count, -1)
        self.pairs = nn.Buffer(rows * count + columns)
        self.cross = nn.ModuleList(
            nn.Sequential(
                linear(f"cross.{n}.down", width, rank or width, bias=False),
                linear(f"cross.{n}.up", rank or width, width),
            )
            for n in range(0 if self.is_dot else config.cross_layers)
        )
        self.top = mlp("top", config.width + len(rows) if self.is_dot else width, *config.top_mlp)
        self.logit = linear("logit", config.top_mlp[-1], 1)

    def forward(self, dense: Tensor, pooled: list[Tensor]) -> Tensor:
        first = self.bottom(dense)
        x = x0 = torch.cat([first, *(vector.to(first.dtype) for vector in pooled)], dim=1)
        if self.is_dot:
            vectors = x.view(len(x), len(pooled) + 1, -1)
            products = torch.bmm(vectors, vectors.transpose(1, 2)).flatten(1)
            x = torch.cat([first, products.index_select(1, self.pairs)], dim=1)
        for layer in self.cross:
            x = torch.addcmul(x, x0, layer(x))
        logits: Tensor = self.logit(self.top(x))
        return logits[:, 0].float()


class TorchPeer(ABC):
    """The usual Torch loop, over batches whose first tensor is the labels."""

    _batches: Sequence[Sequence[Any]]
    _optimizers: Sequence[torch.optim.Optimizer]

    def train(self, numbers: Sequence[int]) -> list[float]:
        losses = []
        for number in numbers:
            labels = self._batches[number][0]
            loss = nn.functional.binary_cross_entropy_with_logits(self._logits(number), labels)
            torch.autograd.backward(loss)
            for optimizer in self._optimizers:
                optimizer.step()
                optimizer.zero_grad()
            losses.append(loss.detach())
        return [float(loss) for loss in losses]

    def logits(self, number: int) -> np.ndarray:
        return self._logits(number).detach().cpu().numpy()

    @abstractmethod
    def _logits(self, number: int) -> Tensor: ...


class Stock(TorchPeer):
    """On a GPU, its batches are there already."""

    def __init__(self, work: Workload) -> None:
        self._device = device = "cuda" if work.config.cluster.use_gpu else "cpu"
        self._is_bf16 = work.config.trainer.precision == "bf16"
        self._network = Network(work).to(device)
        self._tables = nn.ModuleList(
            nn.EmbeddingBag.from_pretrained(
                torch.from_numpy(work.table(feature)).to(device), False, mode="sum", sparse=True
            )
            for feature in range(work.features.num_sparse)
        )
        is_fused = device == "cpu" or None
        self._optimizers = (
            torch.optim.Adagrad(self._network.parameters(), work.rate, eps=EPSILON, fused=is_fused),
            torch.optim.Adagrad(self._tables.parameters(), work.rate, eps=EPSILON),
        )
        self._batches = [
            [torch.from_numpy(a).to(device) for a in (b["label"], b["dense"], *work.bags(b))]
            for b in work.batches
        ]

    def _logits(self, number: int) -> Tensor:
        _, dense, *bags = self._batches[number]
        pooled = [table(bag) for table, bag in zip(self._tables, bags, strict=True)]
        with torch.autocast(self._device, torch.bfloat16, self._is_bf16):
            logits: Tensor = self._network(dense, pooled)
        return logits
