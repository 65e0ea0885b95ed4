"""Our optimizers and batch norm against Torch's own."""

import pytest
import torch
from torch import nn

from ranking import DenseOptimizerConfig
from ranking.torch_backend.layers.batch_norm import BatchNorm
from ranking.torch_backend.optimizers import DenseOptimizer, StepScalars

STOCK = {
    "sgd": lambda values: torch.optim.SGD(values, 0.1),
    "adagrad": lambda values: torch.optim.Adagrad(values, 0.1, eps=1e-3),
    "adam": lambda values: torch.optim.Adam(values, 0.1, (0.8, 0.99), 1e-3, weight_decay=0.01),
}


@pytest.mark.parametrize("name", STOCK)
def test_updates_equal_torch_optim(name):
    torch.manual_seed(0)
    ours = {"matrix": nn.Parameter(torch.randn(7, 3)), "scalar": nn.Parameter(torch.randn(()))}
    theirs = [nn.Parameter(values.detach().clone()) for values in ours.values()]
    config = DenseOptimizerConfig(
        name=name, epsilon=1e-3, beta1=0.8, beta2=0.99, l2=0.01 * (name == "adam")
    )
    optimizer, stock = DenseOptimizer(ours, config, torch.device("cpu")), STOCK[name](theirs)
    for step in range(1, 9):
        for values in theirs:
            values.grad = torch.randn_like(values) * 0.01
        optimizer.receive([values.grad for values in theirs])
        optimizer.step(StepScalars(torch.tensor(0.1), torch.tensor(step, dtype=torch.float64)))
        stock.step()
    torch.testing.assert_close(list(ours.values()), theirs)


@pytest.mark.parametrize("is_fused", [True, False])
def test_clipped_adam_with_decay_equals_torchs_adamw(monkeypatch, is_fused):
    monkeypatch.setattr("ranking.torch_backend.optimizers.suits_kernels", lambda values: is_fused)
    torch.manual_seed(0)
    ours = nn.Parameter(torch.randn(40_001))  # several of a kernel's blocks
    theirs = nn.Parameter(ours.detach().clone())
    config = DenseOptimizerConfig(name="adam", epsilon=1e-3, l2=0.02, weight_decay=0.3)
    optimizer = DenseOptimizer({"vector": ours}, config, torch.device("cpu"))
    stock = torch.optim.AdamW([theirs], 0.1, eps=1e-3, weight_decay=0.3)
    for step in range(1, 9):
        gradient = torch.randn_like(ours) * 0.01 * step
        optimizer.receive([gradient])
        theirs.grad = gradient + 0.02 * theirs.detach()
        norm = nn.utils.clip_grad_norm_([theirs], 1)
        torch.testing.assert_close(optimizer.squared_norm().sqrt(), norm)
        optimizer.step(StepScalars(torch.tensor(0.1), torch.tensor(step).double(), 1 / norm))
        stock.step()
    torch.testing.assert_close(ours, theirs)


def test_batch_norm_equals_torchs_on_the_rows_that_count():
    torch.manual_seed(0)
    ours, stock = BatchNorm(5), nn.BatchNorm1d(5)
    ours.counted = (torch.arange(12) < 9).float()
    x, direction = (3 * torch.randn(12, 5) + 2).requires_grad_(), torch.randn(9, 5)
    outputs = ours(x)[:9], stock(x[:9])
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, direction)[0] for y in outputs))
    torch.testing.assert_close(ours.eval()(x), stock.eval()(x))
