"""`read_tsv`, and its rows through `to_tf` and `Collate` into a user's model."""

import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import ray
import tensorflow as tf
import tf_keras as keras
import torch

from ranking.core.errors import ConfigError, DataError
from ranking.data import Collate, read_tsv, to_tf
from ranking.data.loading.arrow import to_table
from ranking.data.loading.to_keras import packed_dataset
from tests.support.commands import run_command
from tests.support.logs import encoded_rows, parse_rows, raw_rows, write_tsv
from tests.support.paths import ROOT

ROWS = encoded_rows(100, num_dense=2, num_sparse=3, table=1_000_000)
LABELS, DENSE, IDS = parse_rows(ROWS, num_dense=2, encoded=True)
DENSE, IDS = np.nan_to_num(DENSE), np.maximum(IDS, 0)
SHAPE = {"num_dense": 2, "num_sparse": 3}
RAGGED = {
    "label": np.array([1, 0, 1], np.float32),
    "weight": np.array([1, 2, 3], np.float32),
    "dense": np.ones((3, 1), np.float32),
    "ids": np.array([0, 4, 5, 0, 6], np.int32),
    "lengths": np.array([[2, 1], [0, 0], [0, 2]], np.int32),
}


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setattr("ranking.data.api.model_rows._BLOCK_ROWS", 30)
    return write_tsv(tmp_path / "log.tsv", ROWS)


def test_encoded_ids_reach_torch_unchanged(ray_cluster, log):
    batches = list(read_tsv(log, **SHAPE).iter_torch_batches(batch_size=64, collate_fn=Collate()))
    expected = {
        "label": LABELS,
        "weight": np.ones(100, np.float32),
        "dense": DENSE,
        "ids": IDS.astype(np.int32),
    }
    assert [batch.keys() for batch in batches] == [expected.keys()] * 2
    for name, values in expected.items():
        column = torch.cat([batch[name] for batch in batches]).numpy()
        np.testing.assert_array_equal(column, values, strict=True)


def test_a_token_has_one_id_in_every_file(ray_cluster, tmp_path):
    rows = raw_rows(200)
    whole = read_tsv(write_tsv(tmp_path / "all", rows)).take_batch(200)
    tail = read_tsv(write_tsv(tmp_path / "tail", rows[150:])).take_batch(200)
    counts = np.nan_to_num(parse_rows(rows)[1])
    np.testing.assert_allclose(whole["dense"], np.log1p(np.maximum(counts, 0)), rtol=1e-6)
    np.testing.assert_array_equal(whole["ids"][150:], tail["ids"])
    assert whole["ids"].shape == (200, 26)
    assert 50_000 < whole["ids"].max() < 100_000


def test_prepared_values_are_left_as_they_are(ray_cluster, tmp_path):
    rows, folder = raw_rows(300, **SHAPE), tmp_path / "shards"
    keys = [f"input={write_tsv(tmp_path / 'log.tsv', rows)}", f"output={folder}", "format=tsv"]
    keys += [f"features.{name}={count}" for name, count in SHAPE.items()]
    run_command("prepare", *keys, "cluster.num_workers=0")
    dense = read_tsv(folder, dense_transform="log1p", **SHAPE).take_batch(300)["dense"]
    counts = np.nan_to_num(parse_rows(rows, num_dense=2)[1])
    np.testing.assert_allclose(dense, np.log1p(np.maximum(counts, 0)), rtol=0, atol=2e-6)


def test_mistakes_are_found_before_any_row_is_asked_for(log):
    with pytest.raises(DataError, match=r"log.tsv, line \d+: .* beyond its table of 5 rows"):
        read_tsv(log, vocab_sizes=5, **SHAPE)
    with pytest.raises(ConfigError, match="vocab_sizes"):
        read_tsv(log, vocab_sizes=0, **SHAPE)


def test_model_gardens_layout(ray_cluster, log):
    dataset = read_tsv(log, multi_hot_sizes=[2, 1, 3], **SHAPE).materialize()
    ((features, labels, weights),) = to_tf(dataset)
    np.testing.assert_array_equal(labels, LABELS[:, None], strict=True)
    np.testing.assert_array_equal(weights, np.ones(100, np.float32), strict=True)
    np.testing.assert_array_equal(features["dense_features"], DENSE, strict=True)
    bags = {name: ids.numpy() for name, ids in features["sparse_features"].items()}
    assert {name: ids.shape[1] for name, ids in bags.items()} == {"0": 2, "1": 1, "2": 3}
    np.testing.assert_array_equal(np.stack([ids[:, 0] for ids in bags.values()], axis=1), IDS)

    ((ragged, _, _),), ((sparse, _, _),) = (to_tf(dataset, bags=b) for b in ("ragged", "sparse"))
    for name, ids in bags.items():
        assert ragged["sparse_features"][name].to_list() == ids.tolist()
        assert sparse["sparse_features"][name].values.numpy().tolist() == ids.ravel().tolist()

    ((packed, _, _),) = to_tf(dataset, packed=True)
    assert packed.keys() == {"dense", "ids"}
    np.testing.assert_array_equal(packed["ids"], np.hstack(list(bags.values())))
    with pytest.raises(ConfigError, match="the bags hold 2 ids, but a row has 6"):
        to_tf(dataset, multi_hot_sizes=[1, 1])


def test_bag_sizes_outlast_other_steps(ray_cluster, log):
    dataset = read_tsv(log, multi_hot_sizes=[2, 1, 3], **SHAPE)
    mapped = dataset.map_batches(lambda batch: batch | {"extra": batch["label"]})
    copied = ray.data.from_arrow_refs(dataset.to_arrow_refs())
    for rows in (copied, mapped, *mapped.streaming_split(1)):
        ((features, _, _),) = to_tf(rows)
        assert [ids.shape[1] for ids in features["sparse_features"].values()] == [2, 1, 3]
        assert ("extra" in features) == (rows is not copied)


def test_bags_of_varying_length(ray_cluster):
    dataset = ray.data.from_arrow(to_table(RAGGED))
    ((features, _, _),) = to_tf(dataset)
    bags = {name: ids.to_list() for name, ids in features["sparse_features"].items()}
    assert bags == {"0": [[0, 4], [], []], "1": [[5], [], [0, 6]]}
    ((features, _, _),) = to_tf(dataset, bags="dense")
    assert features["sparse_features"]["1"].numpy().tolist() == [[5, -1], [-1, -1], [0, 6]]

    expected = (
        {name: RAGGED[name] for name in ("dense", "ids", "lengths")},
        RAGGED["label"][:, None],
        RAGGED["weight"],
    )
    for packed in (to_tf(dataset, packed=True), packed_dataset(iter([RAGGED]))):
        np.testing.assert_equal(list(packed.as_numpy_iterator()), [expected])
    (batch,) = dataset.iter_torch_batches(collate_fn=Collate())
    np.testing.assert_equal({name: tensor.numpy() for name, tensor in batch.items()}, RAGGED)


def rows_seen_by_fit(batches, epochs):
    dense = keras.Input((2,))
    model = keras.Model({"dense": dense, "ids": keras.Input((3,))}, keras.layers.Dense(1)(dense))

    class Rows(keras.metrics.Sum):
        def update_state(self, labels, logits, sample_weight=None):
            return super().update_state(tf.ones_like(labels))

    model.compile("sgd", "mse", metrics=[Rows(name="rows")], weighted_metrics=[])
    return model.fit(batches, epochs=epochs, verbose=0).history["rows"]


def test_every_epoch_of_fit_sees_every_row(ray_cluster, log):
    batches = to_tf(read_tsv(log, **SHAPE), batch_size=16, packed=True)
    assert rows_seen_by_fit(batches, 3) == [100] * 3


def test_shards_share_the_rows_in_every_epoch(ray_cluster, log):
    def train(shard):
        return rows_seen_by_fit(to_tf(shard, batch_size=16, packed=True), 3)

    def read(shard):
        batches = to_tf(shard, batch_size=16)
        return [sum(len(labels) for _, labels, _ in batches) for _ in range(3)]

    left, right = read_tsv(log, **SHAPE).streaming_split(2, equal=True)
    with ThreadPoolExecutor(2) as workers:
        trained, counted = workers.submit(train, left), workers.submit(read, right)
    assert trained.result() == counted.result() == [50] * 3


def test_collate_flattens_any_numbers():
    table = pa.table({"bag": [[0, 1], None], "pages": [[[1], []], [[2, 3]]], "n": [None, 4]})
    batch = Collate(lambda columns: {"twice": 2 * columns["n"]})(table)
    assert {name: tensor.tolist() for name, tensor in batch.items()} == {
        "bag": [0, 1],
        "bag_lengths": [2, 0],
        "pages": [1, 2, 3],
        "pages_lengths": [2, 1],
        "pages_lengths_2": [1, 0, 2],
        "n": [-1, 4],
        "twice": [-2, 8],
    }
    with pytest.raises(DataError, match="column 'word' holds"):
        Collate()(pa.table({"word": ["a"]}))
    with pytest.raises(DataError, match="'bag_lengths' is in the way"):
        Collate()(pa.table({"bag": [[1]], "bag_lengths": [7]}))


@pytest.mark.parametrize("framework", ["keras", "torch"])
def test_the_example_learns(ray_cluster, tmp_path, framework):
    keras.utils.set_random_seed(0)
    torch.manual_seed(0)
    rows = raw_rows(3000)
    example = runpy.run_path(str(ROOT / "examples" / f"{framework}_model.py"))
    losses = example["main"](str(write_tsv(tmp_path / "log.tsv", rows)))
    rate = np.mean([int(row[0]) for row in rows])
    assert losses[-1] < 0.9 * -(rate * np.log(rate) + (1 - rate) * np.log(1 - rate))
