"""`torch.export` and ONNX, from standard operations in place of the fused kernels."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ranking.core.features import Features
from ranking.core.network_contract import logits_in, takes_ids
from ranking.export.precision import StoredTable
from ranking.export.signature import OUTPUT, bags_with_tables, inputs_of
from ranking.export.weights import load_weights
from ranking.scoring.run import TrainedRun
from ranking.torch_backend.embeddings.bags import zeros_for_no_ids

ONNX_OPSET = 18
_MOST_INLINE_BYTES = 1 << 30  # an ONNX file is one protocol buffer, which ends at 2 GiB


class _Table(nn.Module):
    """Rows become fp32 only after they are gathered, so no optimizer can fold the table back."""

    values: Tensor
    scales: Tensor | None

    def __init__(self, table: StoredTable) -> None:
        super().__init__()
        (self.rows, self.width), self._block_rows = table.values.shape, table.block_rows
        self.register_buffer("values", torch.from_numpy(table.values))
        self.register_buffer(
            "scales", None if table.scales is None else torch.from_numpy(table.scales)
        )

    def forward(self, ids: Tensor) -> Tensor:
        vectors = functional.embedding(ids, self.values).float()
        if self.scales is None:
            return vectors
        blocks = ids if self._block_rows == 1 else ids.div(self._block_rows, rounding_mode="floor")
        return vectors * functional.embedding(blocks, self.scales)


class _Serving(nn.Module):
    def __init__(
        self, network: nn.Module, tables: list[StoredTable], features: Features, is_mean: bool
    ) -> None:
        super().__init__()
        self.network, self._features, self._is_mean = network, features, is_mean
        self._takes_ids = takes_ids(network.forward)
        self.tables: Any = nn.ModuleList(map(_Table, tables))
        self.eval().requires_grad_(False)
        for values in network.parameters():  # a learner may keep them as views of one buffer
            values.data = values.data.clone()

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        widest, pooled = max(table.width for table in self.tables), []
        for bag, table in bags_with_tables(ids, self._features, self.tables):
            bag = bag.long()
            present = (bag >= 0) & (bag < table.rows)
            weights = present.float()[:, :, None]
            vector = (table(bag * present.long()) * weights).sum(dim=1)
            if self._is_mean:
                vector = vector / weights.sum(dim=1).clamp(min=1)
            padding = widest - table.width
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


def write_torch(run: TrainedRun, folder: Path, precision: str) -> None:
    module, examples, shapes = _traceable(run, precision)
    program = torch.export.export(module, examples, dynamic_shapes=shapes)
    torch.export.save(program, folder / "model.pt2")


def write_onnx(run: TrainedRun, folder: Path, precision: str) -> None:
    module, examples, shapes = _traceable(run, precision)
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


def _traceable(
    run: TrainedRun, precision: str
) -> tuple[nn.Module, tuple[Tensor, ...], tuple[Any, ...]]:
    """The module, example inputs, and which of their sizes are free."""
    features = run.encoding.features
    learner, tables = load_weights(run, "torch", precision)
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
