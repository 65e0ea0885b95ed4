"""TorchRec's DLRM, on FBGEMM's tables with the optimizer fused into their backward pass."""

import numpy as np
import torch
import torchrec
from torch import Tensor, nn
from torchrec.models.dlrm import DLRM
from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection

from benchmarks.steps.stock_torch import TorchPeer, start_as
from benchmarks.steps.workload import EPSILON, Workload


class TorchRec(TorchPeer):
    def __init__(self, work: Workload) -> None:
        config, features = work.config.model, work.features
        is_sgd = work.config.optimizer.embedding.name == "sgd"
        names = [f"f{feature}" for feature in range(features.num_sparse)]
        tables = FusedEmbeddingBagCollection(
            [
                torchrec.EmbeddingBagConfig(rows, config.width, name, feature_names=[name])
                for name, rows in zip(names, features.vocab_sizes, strict=True)
            ],
            torch.optim.SGD if is_sgd else torchrec.optim.RowWiseAdagrad,
            {"lr": work.rate, "eps": EPSILON},
        )
        bottom, top = [*config.bottom_mlp, config.width], [*config.top_mlp, 1]
        self._model = model = DLRM(tables, features.num_dense, bottom, top)
        layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
        ours = [f"bottom.{n}" for n in range(len(bottom))]
        ours += [*(f"top.{n}" for n in range(len(top) - 1)), "logit"]
        for layer, name in zip(layers, ours, strict=True):
            start_as(layer, name, work)
        with torch.no_grad():
            for feature, name in enumerate(names):
                tables.embedding_bags[name].weight.copy_(torch.from_numpy(work.table(feature)))
            # It lists the pairs i < j, and the product those with i > j.
            lower, higher = torch.triu_indices(len(names) + 1, len(names) + 1, 1)
            of_pairs = layers[len(bottom)].weight[:, config.width :]
            of_pairs.copy_(of_pairs[:, higher * (higher - 1) // 2 + lower])
        dense = [values for layer in layers for values in layer.parameters()]
        self._optimizers = [
            torch.optim.SGD(dense, work.rate, fused=True)
            if is_sgd
            else torch.optim.Adagrad(dense, work.rate, eps=EPSILON, fused=True)
        ]
        batches = []
        for batch in work.batches:
            ids = np.concatenate([bag.ravel() for bag in work.bags(batch)], dtype=np.int64)
            lengths = np.repeat(features.bag_sizes or (), len(batch["label"]))
            jagged = torchrec.KeyedJaggedTensor.from_lengths_sync(
                names, torch.from_numpy(ids), torch.from_numpy(lengths)
            )
            labels, dense_values = map(torch.from_numpy, (batch["label"], batch["dense"]))
            batches.append((labels, dense_values, jagged))
        self._batches = batches

    def _logits(self, number: int) -> Tensor:
        logits: Tensor = self._model(*self._batches[number][1:])
        return logits[:, 0]
