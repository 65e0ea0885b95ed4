"""A user's own trainer on two workers: every row arrives once, and nothing hangs.

Several of Ray's processes import this file, so whatever is slow to import waits for its use.
"""

import faulthandler
import io
import json
import os
import re
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout

import numpy as np
import pytest
import ray.train

from ranking.core.errors import RankingError
from ranking.ray_runtime.users_trainers import fitted_trainers
from tests.support.logs import raw_rows, write_tsv
from tests.support.paths import FORKED_WORKERS, ROOT

EPOCHS = 2
# In batches of 256, on two workers.
SIZES = {
    "even": 5000,
    "odd": 513,  # a second batch, of one row, for one worker alone
    "unequal": 514,  # a last batch of one row for both
    "by_hand": 1001,  # four batches and one
}


@pytest.fixture
def trainers(ray_cluster):
    """As on the Ray that the readers start."""
    with fitted_trainers():
        yield


def numbered(folder, count):
    """Rows whose one dense feature is their number."""
    from ranking.data import read_tsv

    rows = [[str(n % 2), str(n), str(n % 7)] for n in range(count)]
    path = write_tsv(folder / f"{count}.tsv", rows)
    return read_tsv(path, num_dense=1, num_sparse=1, encoded=True, dense_transform="none")


class Splits(ray.train.DataConfig):
    """Ray Train's own, but for the data sets whose names ask for another."""

    def configure(self, datasets, world_size, *args, **kwargs):
        ((name, rows),) = datasets.items()
        if name == "unequal":
            return [{name: shard} for shard in rows.streaming_split(world_size, equal=False)]
        if name in ("by_hand", "empty"):
            parts = rows.split_at_indices([900 if name == "by_hand" else 0])
            return [{name: part.iterator()} for part in parts]
        return super().configure(datasets, world_size, *args, **kwargs)


def on_two_workers(trainer, loop, folder):
    """What `loop` returns on each worker."""

    def run():
        faulthandler.dump_traceback_later(240, exit=True, file=sys.__stderr__)  # a hang fails
        (folder / f"{ray.train.get_context().get_world_rank()}.json").write_text(json.dumps(loop()))

    rows = {name: numbered(folder, count) for name, count in SIZES.items()}
    rows["odd"] = rows["odd"].map_batches(lambda batch: batch)
    trainer(
        run,
        datasets=rows | {"empty": rows["by_hand"].limit(5)},
        dataset_config=Splits(),
        scaling_config=ray.train.ScalingConfig(num_workers=2),
        run_config=ray.train.RunConfig(storage_path=str(folder)),
    ).fit()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


def assert_every_row_once(workers, passes):
    """A worker gives, by data set, each pass's steps, as lists of (row, weight)."""
    for name, count in SIZES.items():
        assert [len(worker[name]) for worker in workers] == [passes] * 2
        for first, second in zip(*(worker[name] for worker in workers), strict=True):
            assert len(first) == len(second), name
            weighted = [(row, weight) for step in first + second for row, weight in step if weight]
            assert sorted(weighted) == [(row, 1) for row in range(count)], name
            if name == "even":
                assert [sum(map(len, steps)) for steps in (first, second)] == [2500, 2500]


def refusal(read):
    try:
        read()
    except RankingError as error:
        return str(error)


def keras_loop():
    import tensorflow as tf
    import tf_keras as keras

    from ranking.data import to_tf

    passes = []

    def note(rows, weights):
        passes[-1].append(list(zip(rows[:, 0].tolist(), weights.tolist(), strict=True)))

    class Model(keras.Model):
        def compute_loss(self, x, y, y_pred, sample_weight):
            tf.numpy_function(note, [x["dense"], sample_weight], [])
            return super().compute_loss(x, y, y_pred, sample_weight)

    with tf.distribute.MultiWorkerMirroredStrategy().scope():
        inputs = {"dense": keras.Input((1,)), "ids": keras.Input((1,), dtype="int32")}
        model = Model(inputs, keras.layers.Embedding(7, 1)(inputs["ids"])[:, 0])
        model.compile("sgd", "mse", weighted_metrics=[])
    new_pass = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: passes.append([]))
    seen = {}
    for name in SIZES:
        shard = ray.train.get_dataset_shard(name)
        model.fit(to_tf(shard, packed=True), epochs=EPOCHS, callbacks=[new_pass], verbose=0)
        passes.append([])
        model.evaluate(to_tf(shard, packed=True), verbose=0)
        seen[name], passes = passes, []
    for name in ("even", "by_hand"):
        passes = []
        shard = ray.train.get_dataset_shard(name)
        full = to_tf(shard, batch_size=100 + (name == "even"), packed=True, drop_remainder=True)
        model.fit(full, epochs=EPOCHS, callbacks=[new_pass], verbose=0)
        seen[f"{name}, dropping"] = [sum(map(len, steps)) for steps in passes]
    seen["empty"] = refusal(lambda: to_tf(ray.train.get_dataset_shard("empty")))
    return seen | {"weights": model.get_weights()[0].ravel().tolist()}


def torch_loop():
    import torch
    from ray.train.torch import prepare_model

    from ranking.data import Collate

    model = prepare_model(torch.nn.Embedding(7, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def batches(name, **options):
        return ray.train.get_dataset_shard(name).iter_torch_batches(collate_fn=Collate(), **options)

    def epoch(name, **options):
        for batch in batches(name, **options):
            errors = model(batch["ids"])[:, 0, 0] - batch["label"]
            optimizer.zero_grad()
            (batch["weight"] * errors**2).mean().backward()
            optimizer.step()
            yield list(zip(batch["dense"][:, 0].tolist(), batch["weight"].tolist(), strict=True))

    if ray.train.get_context().get_world_rank() == 0:
        next(iter(batches("by_hand")))  # a look by one worker alone must not put them out of step
    seen = {name: [list(epoch(name)) for _ in range(EPOCHS)] for name in SIZES}
    seen["dropping"] = [len(step) for step in epoch("by_hand", batch_size=100, drop_last=True)]
    stored = ray.train.get_dataset_shard("odd").materialize().drop_columns(["weight"])
    seen["unweighted"] = [len(batch["ids"]) for batch in stored.iter_batches()]
    seen["empty"] = refusal(lambda: list(batches("empty")))
    return seen | {"weights": model.module.weight.ravel().tolist()}


def test_keras_gets_every_row_once(trainers, tmp_path):
    from ray.train.tensorflow import TensorflowTrainer

    first, second = on_two_workers(TensorflowTrainer, keras_loop, tmp_path)
    assert_every_row_once([first, second], EPOCHS + 1)
    assert first["weights"] == second["weights"]
    assert "each one's shard needs a row" in first["empty"]
    assert first["even, dropping"] == second["even, dropping"] == [2424] * EPOCHS
    assert [each["by_hand, dropping"] for each in (first, second)] == [[900, 900], [100, 100]]


def test_torch_gets_every_row_once(trainers, tmp_path):
    from ray.train.torch import TorchTrainer

    first, second = on_two_workers(TorchTrainer, torch_loop, tmp_path)
    assert_every_row_once([first, second], EPOCHS)
    assert first["weights"] == second["weights"]
    assert first["dropping"] == second["dropping"] == [100] * 9
    assert (first["unweighted"], second["unweighted"]) == ([256, 1], [256, 0])
    assert "the shard of worker 0 has too few rows" in first["empty"]


def test_a_split_keeps_its_remainder_after_other_steps(ray_cluster, tmp_path, monkeypatch):
    def read(shard):
        return [row["dense"][0] for row in shard.iter_rows()]

    monkeypatch.setattr("ranking.data.api.model_rows._BLOCK_ROWS", 9)
    rows, _ = numbered(tmp_path, 110).train_test_split(9)
    with ThreadPoolExecutor(3) as workers:
        shards = list(workers.map(read, rows.materialize().streaming_split(3, equal=True)))
    assert list(map(len, shards)) == [34, 34, 33]
    assert sorted(np.concatenate(shards)) == list(range(101))


def test_no_piece_of_a_padded_batch_is_empty():
    import tensorflow as tf
    from tensorflow.python.data.experimental.ops.distribute import _LegacyRebatchDataset

    from ranking.data.loading.to_keras import padding_rows

    def smallest_piece(rows, replicas):
        batch = tf.data.Dataset.range(rows).batch(100)
        return min(map(len, _LegacyRebatchDataset(batch, replicas)))  # what `fit` cuts with

    for replicas in (2, 3, 8):
        for rows in range(1, 20):
            padding = padding_rows(rows, replicas)
            assert smallest_piece(rows + padding, replicas) > 0
            assert not padding or smallest_piece(rows + padding - 1, replicas) == 0


@pytest.fixture
def logs(tmp_path):
    """The examples' files, and the AUC of the click rates of the token that the labels follow."""
    from sklearn.metrics import roc_auc_score

    train, held_out = raw_rows(10_001), raw_rows(1001, seed=1)
    rates = {}
    for label, *cells in train:
        rates.setdefault(cells[13], []).append(int(label))
    scores = [np.mean(rates.get(row[14], 0.5)) for row in held_out]
    auc = roc_auc_score([int(row[0]) for row in held_out], scores)
    paths = write_tsv(tmp_path / "train.tsv", train), write_tsv(tmp_path / "eval.tsv", held_out)
    return [*map(str, paths)], auc


def assert_example_output(output, expected_auc):
    assert "rows trained in an epoch: 10001\n" in output
    assert "rows evaluated: 1001\n" in output
    assert float(re.search(r"AUC: (\S+)", output)[1]) == pytest.approx(expected_auc, abs=0.04)


def test_the_keras_example(trainers, logs):
    paths, auc = logs
    with redirect_stdout(io.StringIO()) as output:  # `capsys` would close it under Ray's log thread
        runpy.run_path(str(ROOT / "examples" / "ray_train_keras.py"))["main"](*paths)
    assert_example_output(output.getvalue(), auc)


ON_ITS_OWN_RAY = """
import runpy, ray.train
from ray.train.torch import TorchTrainer

runpy.run_path("examples/ray_train_torch.py", run_name="__main__")
every_cpu = ray.train.ScalingConfig(num_workers=int(ray.cluster_resources()["CPU"]))
TorchTrainer(lambda: None, scaling_config=every_cpu).fit()
"""


@pytest.mark.processes
def test_the_ray_of_read_tsv_runs_the_torch_example_and_refuses_too_many_workers(logs, tmp_path):
    paths, auc = logs
    environment = {key: value for key, value in os.environ.items() if "RAY_" not in key}
    run = subprocess.run(
        [sys.executable, "-c", ON_ITS_OWN_RAY, *paths],
        cwd=ROOT,
        env=environment
        | {"HOME": str(tmp_path), "PYTHONPATH": f"{ROOT}{os.pathsep}{FORKED_WORKERS}"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert_example_output(run.stdout, auc)
    assert run.returncode == 1
    assert re.search(r"need (\d+) CPU and Ray Data needs 1 more, .* has \1\. Use fewer", run.stderr)
