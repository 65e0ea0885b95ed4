"""The fused kernels and the plain Torch reference, each against NumPy."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ranking import Config, EmbeddingOptimizerConfig, ModelConfig, OptimizerConfig
from ranking.core.checkpoint.initial import initialize
from ranking.core.features import Features
from ranking.torch_backend.embeddings.bags import Bags
from ranking.torch_backend.embeddings.fused_cpu import CpuEngine
from ranking.torch_backend.embeddings.reference import ReferenceEngine
from ranking.torch_backend.embeddings.tables import Tables
from ranking.torch_backend.optimizers import StepScalars
from tests.support import oracle


def scalars(rate):
    return StepScalars(torch.tensor(rate), torch.tensor(1.0, dtype=torch.float64))


@pytest.mark.parametrize("kind", [CpuEngine, ReferenceEngine])
@pytest.mark.parametrize("rule", ["sgd", "adagrad", "rowwise_adagrad"])
@settings(max_examples=25)
@given(
    sizes=st.lists(st.sampled_from([1, 3, 200]), min_size=1, max_size=3).map(tuple),
    rows=st.integers(1, 40),
    width=st.sampled_from([1, 5, 16, 67]),
    longest=st.sampled_from([0, 1, 9]),
    pooling=st.sampled_from(["sum", "mean"]),
    l2=st.sampled_from([0, 0, 0.1]),
)
def test_pooling_and_updates_follow_the_formulas(
    kind, rule, sizes, rows, width, longest, pooling, l2
):
    optimizer = EmbeddingOptimizerConfig(name=rule, epsilon=1e-3, initial_accumulator=0.01, l2=l2)
    model = ModelConfig(embedding_dim=width, pooling=pooling, embedding_init_scale=1)
    parts, widths, cpu = range(len(sizes)), [width] * len(sizes), torch.device("cpu")
    embeddings = Tables(kind, parts, sizes, widths, pooling == "mean", optimizer, cpu)
    state = embeddings.state()
    initialize(state, Config(model=model, optimizer=OptimizerConfig(embedding=optimizer)))
    expected = {name: t.read(0, t.shape[0]).astype(float) for name, t in state.items()}
    random = np.random.default_rng(rows)
    for _ in range(2):
        lengths = random.integers(0, longest + 1, (rows, len(sizes)), np.int32)
        ids = random.integers(-1, np.repeat(np.tile(sizes, rows), lengths.ravel()), dtype=np.int32)
        batch = {"label": np.zeros(rows), "ids": ids, "lengths": lengths}
        bags = oracle.bags_of(batch, Features(0, sizes, None))
        tensors = Bags(torch.from_numpy(ids), torch.from_numpy(lengths))
        pooled = oracle.pool(expected, bags, pooling)
        np.testing.assert_allclose(embeddings.pool(tensors), pooled, atol=1e-4)

        grads = random.normal(size=pooled.shape).astype(np.float32)
        embeddings.receive(tensors, torch.from_numpy(grads))
        for engine in embeddings.engines:
            engine.step(scalars(0.1))
        for feature, size in enumerate(sizes):
            gradient, name = np.zeros((size, width)), f"embeddings.{feature}"
            for row, bag in enumerate(row[feature] for row in bags):
                share = max(len(bag), 1) if pooling == "mean" else 1
                np.add.at(gradient, bag, grads[row, feature] / share)
            accumulator = expected.get(f"{name}:accumulator")
            oracle.update_table(expected[name], accumulator, gradient, optimizer, 0.1)
    for name, tensor in state.items():
        values = tensor.read(0, tensor.shape[0])
        np.testing.assert_allclose(values, expected[name], rtol=1e-4, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("kind", [CpuEngine, ReferenceEngine])
def test_an_id_beyond_its_table_touches_no_other_table(kind):
    embeddings = kind((2, 2), 2, True, EmbeddingOptimizerConfig(name="sgd"), torch.device("cpu"))
    embeddings.table.fill_(1)
    bags = Bags(
        torch.tensor([2, 2**31 - 1], dtype=torch.int32), torch.ones(1, 2, dtype=torch.int32)
    )
    assert not embeddings.pool(bags).any()
    embeddings.update(bags, torch.ones(1, 2, 2), scalars(1.0))
    assert (embeddings.table == 1).all()


def test_large_tables_give_the_same_bits_on_any_number_of_threads():
    sizes, random = (5_000_000, 3000, 0, 70_000), np.random.default_rng(0)  # 3, 2 and 2 digits
    lengths = torch.tensor([[40, 3, 1, 2]] * 300, dtype=torch.int32)
    limits = np.repeat(np.tile(sizes, 300), lengths.ravel())
    ids = (random.integers(0, 5000, len(limits)) * 7919 % np.maximum(limits, 1)).astype(np.int32)
    bags, grads = Bags(torch.from_numpy(ids), lengths), torch.randn(300, 4, 2)
    before, tables = torch.get_num_threads(), []
    for kind, threads in ((ReferenceEngine, 1), (CpuEngine, 1), (CpuEngine, 3)):
        torch.set_num_threads(threads)
        embeddings = kind(sizes, 2, False, EmbeddingOptimizerConfig(), torch.device("cpu"))
        for values in (embeddings.table, *embeddings.slots.values()):
            values.fill_(1)
        embeddings.update(bags, grads, scalars(0.5))
        tables.append(embeddings.table)
    torch.set_num_threads(before)
    torch.testing.assert_close(tables[0], tables[1])
    assert torch.equal(tables[1], tables[2])
