"""`torch.export` and ONNX, from standard operations in place of the fused kernels."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ranking.core.features import Features
from ranking.core.network_contract import logits_in, takes_ids
from ranking.export.signature import OUTPUT, bag_of, inputs_of
from ranking.export.weights import load_weights
from ranking.scoring.run import TrainedRun
from ranking.torch_backend.embeddings.bags import zeros_for_no_ids

ONNX_OPSET = 18
_MOST_INLINE_BYTES = 1 << 30  # an ONNX file is one protocol buffer, which ends at 2 GiB


class _Serving(nn.Module):
    def __init__(
        self, network: nn.Module, tables: list[np.ndarray], features: Features, is_mean: bool
    ) -> None:
        super().__init__()
        self.network, self._features, self._is_mean = network, features, is_mean
        self._takes_ids = takes_ids(network.forward)
        self.tables = nn.ParameterList(nn.Parameter(torch.from_numpy(table)) for table in tables)
        self.eval().requires_grad_(False)
        for values in network.parameters():  # a learner may keep them as views of one buffer
            values.data = values.data.clone()

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        widest, pooled = max(table.shape[1] for table in self.tables), []
        for feature in range(self._features.num_sparse):
            table = self.tables[0 if self._features.is_shared else feature]
            bag = bag_of(ids, self._features, feature).long()
            present = (bag >= 0) & (bag < len(table))
            weights = present.float()[:, :, None]
            vector = (functional.embedding(bag * present.long(), table) * weights).sum(dim=1)
            if self._is_mean:
                vector = vector / weights.sum(dim=1).clamp(min=1)
            padding = widest - table.shape[1]
            pooled.append(functional.pad(vector, (0, padding)) if padding else vector)
        further = {}
        if self._takes_ids:
            further["ids"] = (
                zeros_for_no_ids(ids.long()) if self._features.bag_sizes else ids.long()
            )
        outputs = self.network(dense, torch.stack(pooled, dim=1), **further)
        return torch.sigmoid(logits_in(outputs, None).flatten())


class _WithoutDense(nn.Module):
    def __init__(self, serving: _Serving) -> None:
        super().__init__()
        self.serving = serving

    def forward(self, ids: Tensor) -> Tensor:
        probabilities: Tensor = self.serving(torch.zeros(ids.shape[0], 0), ids)
        return probabilities


def write_torch(run: TrainedRun, folder: Path) -> None:
    module, examples, shapes = _traceable(run)
    program = torch.export.export(module, examples, dynamic_shapes=shapes)
    torch.export.save(program, folder / "model.pt2")


def write_onnx(run: TrainedRun, folder: Path) -> None:
    module, examples, shapes = _traceable(run)
    size = sum(values.nbytes for values in module.state_dict().values())
    torch.onnx.export(
        module,
        examples,
        folder / "model.onnx",
        input_names=list(inputs_of(run.encoding.features)),
        output_names=[OUTPUT],
        opset_version=ONNX_OPSET,
        dynamic_shapes=shapes,
        external_data=size > _MOST_INLINE_BYTES,
        dynamo=True,
        verbose=False,
    )


def _traceable(run: TrainedRun) -> tuple[nn.Module, tuple[Tensor, ...], tuple[Any, ...]]:
    """The module, example inputs, and which of their sizes are free."""
    features = run.encoding.features
    learner, tables = load_weights(run, "torch")
    is_mean = run.config.model.pooling == "mean"
    serving = _Serving(learner.model.network, tables, features, is_mean)
    # Tracing takes sizes of 0 and 1 for constants, and equal sizes for the same one.
    example_sizes = {"batch": 5, "longest_bag": 7}
    free = {name: torch.export.Dim(name) for name in example_sizes}
    examples, shapes = [], []
    for spec in inputs_of(features).values():
        shape = [example_sizes.get(size, size) for size in spec["shape"]]
        examples.append(torch.zeros(shape, dtype=getattr(torch, spec["dtype"])))
        shapes.append({at: free[size] for at, size in enumerate(spec["shape"]) if size in free})
    module = serving if features.num_dense else _WithoutDense(serving).eval()
    return module, tuple(examples), tuple(shapes)
