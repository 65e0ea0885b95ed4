"""Compiles the Triton kernels to an H100's machine code, with the arguments of real launches."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from ranking import EmbeddingOptimizerConfig
from ranking.torch_backend.embeddings.bags import FixedBags
from ranking.torch_backend.embeddings.fused_cuda import TritonEngine
from ranking.torch_backend.optimizers import StepScalars


def compile_only(kernel, *arguments, **_):
    given = list(zip(kernel.params, arguments, strict=True))
    types = {p.name: "constexpr" if p.is_constexpr else mangle_type(value) for p, value in given}
    constants = {p.name: value for p, value in given if p.is_constexpr}
    triton.compile(ASTSource(kernel, types, constants), target=GPUTarget("cuda", 90, 32))


if __name__ == "__main__":
    JITFunction.run = compile_only
    cpu = torch.device("cpu")
    bags = FixedBags((3, 20), cpu).of(torch.zeros(4, 23, dtype=torch.int32))
    for rule, width, is_mean, dtype in (
        ("adagrad", 128, False, torch.bfloat16),
        ("rowwise_adagrad", 17, True, torch.float32),
        ("lazy_adam", 16, False, torch.bfloat16),
    ):
        embeddings = TritonEngine((5, 5), width, is_mean, EmbeddingOptimizerConfig(name=rule), cpu)
        embeddings.update(
            bags, embeddings.pool(bags, dtype), StepScalars(torch.ones(()), torch.ones(()))
        )
