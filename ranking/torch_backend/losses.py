"""What the losses of models are made of."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ranking.core.network_contract import Mean

Outputs = dict[str, Tensor]


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Of each row."""
    return binary_cross_entropy_with_logits(logits, targets, reduction="none")


def self_distillation(outputs: Outputs, labels: Tensor, mean: Mean) -> Tensor:
    """The logits learn from the labels, and the outputs `first` and `second` from the logits."""
    teacher = torch.sigmoid(outputs["logits"]).detach()
    pupils = cross_entropy(outputs["first"], teacher) + cross_entropy(outputs["second"], teacher)
    loss: Tensor = mean(cross_entropy(outputs["logits"], labels) + pupils)
    return loss
