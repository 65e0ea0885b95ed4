"""DCN-v2 from FuxiCTR's own layers, trained by its own step. Its wheel has no such model."""

import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from fuxictr.features import FeatureMap
from fuxictr.pytorch import layers
from fuxictr.pytorch.models import BaseModel
from torch import Tensor, nn

from benchmarks.steps.workload import Workload
from ranking.core.config.settings import Config


class DcnV2(BaseModel):
    def __init__(self, feature_map: Any, config: Config, folder: str) -> None:
        optimizer, model = config.optimizer, config.model
        settings = {"verbose": 0, "model_root": folder, "metrics": ["AUC", "logloss"]}
        super().__init__(feature_map, embedding_regularizer=optimizer.embedding.l2, **settings)
        width = len(feature_map.features) * model.width
        self.tables = layers.FeatureEmbedding(feature_map, model.width)
        self.cross = layers.CrossNetV2(width, model.cross_layers)
        self.top = layers.MLP_Block(
            width, list(model.top_mlp), dropout_rates=model.dropout, batch_norm=True
        )
        self.logit = nn.Linear(width + model.top_mlp[-1], 1)
        self.compile("adam", "binary_crossentropy", optimizer.dense.learning_rate)
        self.reset_parameters()
        self._max_gradient_norm = optimizer.clip_norm

    def logits(self, batch: Mapping[str, Tensor]) -> Tensor:
        x = self.tables(self.get_inputs(batch), flatten_emb=True)
        logits: Tensor = self.logit(torch.cat([self.cross(x), self.top(x)], dim=1))
        return logits

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"y_pred": self.output_activation(self.logits(batch))}

    def add_loss(self, outputs: Mapping[str, Tensor], labels: Tensor) -> Tensor:
        self.without_penalty: Tensor = super().add_loss(outputs, labels)  # as we report it
        return self.without_penalty


class FuxiCtr:
    def __init__(self, work: Workload) -> None:
        folder, sizes = tempfile.gettempdir(), work.features.vocab_sizes  # it writes nothing there
        feature_map = FeatureMap("generated", folder)
        feature_map.labels = ["label"]
        for at, size in enumerate(sizes):
            feature_map.features[f"c{at}"] = {
                "source": "",
                "type": "categorical",
                "vocab_size": size,
            }
        self._model = DcnV2(feature_map, work.config, folder)
        self._start_as_ours(work)
        self._batches = [
            {
                f"c{at}": torch.from_numpy(bag[:, 0]).long()
                for at, bag in enumerate(work.bags(batch))
            }
            | {"label": torch.from_numpy(batch["label"])}
            for batch in work.batches
        ]

    def train(self, numbers: Sequence[int]) -> list[float]:
        self._model.train()
        losses = []
        for number in numbers:
            self._model.train_step(self._batches[number])
            losses.append(self._model.without_penalty.item())
        return losses

    @torch.no_grad()
    def logits(self, number: int) -> np.ndarray:
        return np.asarray(self._model.eval().logits(self._batches[number])[:, 0])

    @torch.no_grad()
    def _start_as_ours(self, work: Workload) -> None:
        model = self._model
        for at, table in enumerate(m for m in model.modules() if isinstance(m, nn.Embedding)):
            table.weight.copy_(torch.from_numpy(work.table(at)))
        parts = ("cross.{}.up", model.cross), ("top.{}", model.top), ("logit", model.logit)
        for name, part in parts:
            for at, layer in enumerate(m for m in part.modules() if isinstance(m, nn.Linear)):
                values = work.initial(f"{name.format(at)}.weight", *layer.weight.shape)
                layer.weight.copy_(torch.from_numpy(values))
