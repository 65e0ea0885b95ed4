"""The CPU's faster layers against Torch's own operations, forwards and backwards."""

import pytest
import torch
from torch.nn import functional

from ranking.torch_backend.layers.dot_interaction import DotInteraction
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
