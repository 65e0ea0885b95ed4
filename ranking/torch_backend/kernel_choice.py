"""Which implementation of the embeddings a device gets."""

import torch

from ranking.core.config import Config
from ranking.core.features import Features
from ranking.torch_backend.cpu_embeddings import CpuEmbeddings
from ranking.torch_backend.embeddings import Embeddings


def choose_embeddings(config: Config, features: Features, device: torch.device) -> type[Embeddings]:
    if config.trainer.embedding_kernels == "fused" and device.type == "cpu":
        return CpuEmbeddings
    return Embeddings
