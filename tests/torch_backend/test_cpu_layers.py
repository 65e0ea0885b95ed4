"""The CPU's faster layers against Torch's own operations, forwards and backwards."""

import pytest
import torch
from torch.nn import functional

from ranking.torch_backend.layers.batch_norm import BatchNorm
from ranking.torch_backend.layers.dot_interaction import DotInteraction
from ranking.torch_backend.layers.dropout import dropout
from ranking.torch_backend.layers.linear import Linear
from ranking.torch_backend.layers.onednn import OneDnnLinear


def assert_same_function(one, other, *shapes):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    outputs = one(*inputs), other(*inputs)
    direction = torch.randn_like(outputs[0])
    torch.testing.assert_close(*outputs, rtol=1e-4, atol=1e-4)
    grads = (torch.autograd.grad(y, inputs, direction, materialize_grads=True) for y in outputs)
    torch.testing.assert_close(*grads, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("others", [0, 1, 2, 3, 4, 26])
@pytest.mark.parametrize(("rows", "width"), [(1, 1), (70, 16), (33, 67)])
def test_the_fused_interaction_equals_the_plain_one(rows, others, width):
    fused, plain = DotInteraction(1 + others), DotInteraction(1 + others).eval()
    assert_same_function(fused, plain, (rows, width), (rows, others, width))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this Torch has no oneDNN")
@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize(("inputs", "outputs"), [(13, 40), (65, 33)])
def test_a_linear_layer_in_onednn_equals_torchs(relu, inputs, outputs):
    def stock(*tensors):
        return functional.linear(*tensors).relu() if relu else functional.linear(*tensors)

    shapes = (50, inputs), (outputs, inputs), (outputs,)
    assert_same_function(lambda *tensors: OneDnnLinear.apply(*tensors, relu), stock, *shapes)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this Torch has no oneDNN")
def test_a_linear_layer_in_onednn_takes_a_vector_for_each_feature(monkeypatch):
    monkeypatch.setattr("ranking.torch_backend.layers.onednn.is_faster", lambda x, weight: True)
    layer = Linear(6, 40)
    assert_same_function(layer, lambda x: functional.linear(x, layer.weight, layer.bias), (9, 5, 6))


@pytest.mark.parametrize("rate", [0, 0.4])
@pytest.mark.parametrize(("rows", "width"), [(9, 1), (300, 37)])
def test_fused_batch_norm_equals_torchs_with_the_same_mask(rows, width, rate):
    torch.manual_seed(0)
    ours, stock, real = BatchNorm(width), torch.nn.BatchNorm1d(width), rows - 3
    ours.counted = (torch.arange(rows) < real).float()
    ours.scale.data, ours.bias.data = torch.randn(width), torch.randn(width) + 1
    stock.weight, stock.bias = ours.scale, ours.bias
    x, direction = (3 * torch.randn(rows, width) + 20).requires_grad_(), torch.randn(real, width)
    torch.manual_seed(1)
    fused = ours.activated(x.clone(), rate)[:real]
    torch.manual_seed(1)
    plain = stock(x[:real]).relu() * dropout(torch.ones(real, width), rate, True)
    torch.testing.assert_close(fused, plain, rtol=1e-4, atol=1e-4)
    grads = (torch.autograd.grad(y, [x, ours.scale, ours.bias], direction) for y in (fused, plain))
    torch.testing.assert_close(*grads, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(ours.eval().activated(x, rate), stock.eval()(x).relu())


def test_a_second_backward_pass_through_the_overwritten_input_is_refused():
    norm, x = BatchNorm(2), torch.randn(5, 2, requires_grad=True)
    norm.counted = torch.ones(5)
    loss = norm.activated(x * 2, 0).sum()
    loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_value_that_is_no_number_is_not_hidden_by_the_fused_relu():
    norm, x = BatchNorm(2), torch.tensor([[1, torch.nan], [2, 0]])
    norm.counted = torch.ones(2)
    assert norm.activated(x, 0)[:, 1].isnan().all()


def test_dropout_keeps_its_share_independently_and_its_gradient_has_the_same_mask():
    torch.manual_seed(0)
    x = torch.ones(4000, 8, 25, requires_grad=True)
    y, again = dropout(x, 0.3, True), dropout(x, 0.3, True)
    assert y.unique().tolist() == pytest.approx([0, 1 / 0.7])
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y)
    kept = torch.cat([y, again], dim=1).flatten(1).detach() * 0.7
    assert (kept.mean(dim=0) - 0.7).abs().max() < 0.035  # five standard deviations, as below
    assert (torch.corrcoef(kept.T) - torch.eye(400)).abs().max() < 0.08
    assert (torch.corrcoef(kept[:400]) - torch.eye(400)).abs().max() < 0.26
