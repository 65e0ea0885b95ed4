"""Prepared data gives the batches of the raw data with the same encoding."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from ranking import ConfigError, DataError, cli
from ranking.data.prepared.writing import SplitWriter
from ranking.training.job import Worker
from tests.support import logs
from tests.support.commands import run_command
from tests.support.runs import (
    SMALL_MODEL,
    assert_same_batches,
    assert_same_weights,
    batches_of,
    job_of,
    train,
)

SHAPE = {"features.num_dense": 2, "features.num_sparse": 3}
ROWS = logs.raw_rows(1500, num_dense=2, num_sparse=3)
HELD_OUT = logs.raw_rows(300, seed=1, num_dense=2, num_sparse=3)


@pytest.fixture
def raw(tmp_path):
    return logs.write_tsv(tmp_path / "raw.tsv", ROWS)


def words_of(source, output, settings):
    base = {"output": output, "shard_rows": 400, "cluster.num_workers": 0, **SHAPE}
    overrides = base | ({"input": source} if source else {}) | (settings or {})
    return [f"{key}={value}".replace(" ", "") for key, value in overrides.items()]


def prepare(source, output, settings=None):
    run_command("prepare", *words_of(source, output, settings))
    return output


def exit_status(source, output, settings=None):
    return cli.main(["prepare", *words_of(source, output, settings)])


def reading(path, settings=None):
    return {"data.format": "auto", "data.train": path, **(settings or {})}


def all_batches(settings):
    job = job_of(settings)
    return [*job.train_feed(Worker(), 0).batches(), *job.eval_feed(Worker(), job.eval).batches()]


def contents(folder):
    files = [file for file in folder.rglob("*") if file.is_file() and file.suffix != ".npz"]
    return {file.relative_to(folder): file.read_bytes() for file in files}


ENCODINGS = {
    "hashed": {},
    "vocabulary": {"features.min_count": 3},
    "multi-hot": {"features.multi_hot_sizes": [1, 3, 2], "features.vocab_sizes": 77},
    "MLPerf's": {"features.multi_hot_sizes": [2, 1, 4], "features.multi_hot_expansion": "mlperf"},
    "random bags": {"features.multi_hot_sizes": 2, "features.multi_hot_expansion": "random"},
    "dense as it is": {"features.dense_transform": "none"},  # -1 among them
    "weights": {"data.negative_sample_rate": 0.7},
}


@pytest.mark.parametrize("format", ["parquet", "tfrecord", "tsv"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_batches_equal_those_of_the_raw_data(tmp_path, raw, format, encoding):
    settings = ENCODINGS[encoding] | {"data.eval_fraction": 0.2}
    folder = prepare(raw, tmp_path / "out", settings | {"format": format})
    raw_job, job = job_of(reading(raw, SHAPE | settings)), job_of(reading(folder))
    assert job.encoding.description() == raw_job.encoding.description()
    assert_same_batches(all_batches(reading(folder)), all_batches(reading(raw, SHAPE | settings)))


@pytest.mark.parametrize("format", ["parquet", "tfrecord"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_bags_of_any_length_and_unknown_ids_survive(tmp_path, format, shuffle):
    def records(count, table):
        bags = ([[n], [n % table] * (n % 3), []] for n in range(count))
        return [logs.garden_record([n % 2, 1, 2, *row], 2) for n, row in enumerate(bags)]

    source = logs.write_tfrecord(tmp_path / "a", records(900, 5))
    settings = {"data.eval": logs.write_tfrecord(tmp_path / "b", records(50, 9))}
    folder = prepare(
        source, tmp_path / "out", settings | {"format": format, "data.shuffle": shuffle}
    )
    job, raw_job = job_of(reading(folder)), job_of(reading(source, SHAPE | settings))
    stored = job.train.take(np.arange(900))
    firsts = np.cumsum(stored["lengths"].sum(axis=1)) - stored["lengths"].sum(axis=1)
    numbers = stored["ids"][firsts].astype(np.int64)
    assert (np.diff(numbers) == 1).all() != shuffle
    assert_same_batches([stored | {"row": numbers}], [raw_job.train.take(numbers)])
    held_out = job.eval.take(np.arange(50))
    assert_same_batches([held_out], [raw_job.eval.take(np.arange(50))])
    assert (held_out["ids"] == -1).any()


def test_training_on_a_moved_copy_needs_no_scan_and_equals_training_on_raw(tmp_path, raw):
    held_out = logs.write_tsv(tmp_path / "held.tsv", HELD_OUT)
    encoding = {"features.min_count": 2, "features.multi_hot_sizes": 2}
    prepare(raw, tmp_path / "out", {"features.min_count": 2, "data.eval": held_out})
    folder = shutil.move(tmp_path / "out", tmp_path / "moved")
    settings = SMALL_MODEL | encoding | {"data.cache_dir": tmp_path / "cache"}
    metrics = train(tmp_path / "a", reading(folder, settings))
    assert not (tmp_path / "cache").exists()
    settings |= {"data.eval": held_out}
    assert train(tmp_path / "b", reading(raw, SHAPE | settings))["eval"] == metrics["eval"]
    assert train(tmp_path / "c", reading(folder / "train", settings))["eval"] == metrics["eval"]
    assert_same_weights(tmp_path / "a", tmp_path / "b")
    (carried,) = tmp_path.glob("a/checkpoints/*/_vocabulary.safetensors")
    assert carried.read_bytes() == (folder / "_vocabulary.safetensors").read_bytes()


def test_the_shuffle_is_global_seeded_and_spares_the_evaluation_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("ranking.data.prepared.writing._SPILL_ROWS", 700)
    source = logs.write_tsv(
        tmp_path / "a", [["0", "1", "2", str(n), "0", "0"] for n in range(5000)]
    )

    def numbers(name, settings):
        settings |= {
            "data.shuffle": True,
            "data.eval_rows": 100,
            "features.multi_hot_sizes": [1, 1, 2],
        }
        folder = prepare(source, tmp_path / name, settings)
        assert pq.read_table(folder / "eval")["C1"].to_pylist() == list(range(4900, 5000))
        assert not (folder / "_shuffle").exists()
        return pq.read_table(folder / "train")["C1"].to_numpy()

    order = numbers("one", {})
    np.testing.assert_array_equal(np.sort(order), np.arange(4900))
    assert abs(np.corrcoef(order, np.arange(4900))[0, 1]) < 0.05
    place = np.argsort(order)
    assert (place[1:] // 400 == place[:-1] // 400).mean() < 0.1  # neighbours part
    np.testing.assert_array_equal(numbers("two", {"shard_rows": 3000}), order)
    assert (numbers("three", {"seed": 1}) == order).mean() < 0.01


@pytest.mark.parametrize("shuffle", [False, True])
def test_run_again_it_keeps_finished_shards_and_gives_the_same(tmp_path, raw, monkeypatch, shuffle):
    settings = {"data.shuffle": shuffle, "features.min_count": 2}
    expected, folder, write = (
        contents(prepare(raw, tmp_path / "whole", settings)),
        tmp_path / "out",
        SplitWriter.write,
    )

    def die_at_the_third(self, number):
        if number >= 2:
            (folder / "train").mkdir(exist_ok=True)
            (folder / "train" / ".part-00002.parquet.1234.draft").write_text("half")
            raise KeyboardInterrupt
        return write(self, number)

    with monkeypatch.context() as patch:
        patch.setattr(SplitWriter, "write", die_at_the_third)
        assert exit_status(raw, folder, settings) == 130
    with pytest.raises(DataError, match="is not finished"):
        job_of(reading(folder))
    kept = (folder / "train" / "part-00001.parquet").stat().st_ino
    assert contents(prepare(raw, folder, settings)) == expected
    assert (folder / "train" / "part-00001.parquet").stat().st_ino == kept

    (folder / "train" / "part-00003.parquet").write_bytes(b"PAR1")
    with pytest.raises(DataError, match=r"part-00003\.parquet has 4 bytes of"):
        job_of(reading(folder))
    assert contents(prepare(raw, folder, settings)) == expected


def test_a_folder_inside_the_input_can_be_checked_and_mended(tmp_path, raw):
    folder = prepare(tmp_path, tmp_path / "out", {"format": "tsv"})
    expected, shard = contents(folder), folder / "train" / "part-00001.tsv"
    shard.write_bytes(shard.read_bytes().replace(b"\n0\t", b"\n1\t", 1))
    assert contents(folder) != expected
    assert contents(prepare(tmp_path, folder, {"format": "tsv"})) == expected


def test_keys_that_would_have_no_effect_or_the_wrong_one_are_refused(tmp_path, raw, capsys):
    assert exit_status(raw, tmp_path / "out", {"data.class_weights": [1, 9]}) == 2
    assert "Give it to train" in capsys.readouterr().err
    folder = prepare(raw, tmp_path / "out", {"features.min_count": 2})
    with pytest.raises(ConfigError, match=r"data\.weight_column is set"):
        job_of(reading(folder, {"data.weight_column": "w"}))
    train(tmp_path / "run", reading(folder, SMALL_MODEL))
    assert "counted the held-out rows too" in capsys.readouterr().out


def test_an_output_is_never_overwritten(tmp_path, raw, capsys):
    before = contents(prepare(raw, tmp_path / "out"))
    assert exit_status(raw, tmp_path / "out", {"features.vocab_sizes": 9}) == 2
    assert "encoding.vocab_sizes would differ" in capsys.readouterr().err
    assert exit_status(logs.write_tsv(raw, ROWS[::-1]), tmp_path / "out") == 2
    assert "origin.input would differ" in capsys.readouterr().err
    assert exit_status(raw, tmp_path) == 2
    assert "holds other files" in capsys.readouterr().err
    assert exit_status(None, tmp_path / "new") == 2
    assert "needs input" in capsys.readouterr().err
    assert contents(tmp_path / "out") == before


def test_a_mismatch_of_encodings_is_refused(tmp_path, raw):
    one = prepare(raw, tmp_path / "one", {"features.min_count": 2})
    other = prepare(raw, tmp_path / "other", {"features.min_count": 3})
    with pytest.raises(ConfigError, match=r"features\.min_count is 3, but .* prepared with 2"):
        job_of(reading(one, {"features.min_count": 3}))
    for settings in (
        reading(one, {"data.eval": other}),
        reading([one, other]),
        reading(raw, SHAPE | {"data.eval": other}),
    ):
        with pytest.raises(DataError, match=r"(?s)other is not encoded as.*vocabulary"):
            job_of(settings)
    train(tmp_path / "run", reading(one, SMALL_MODEL))
    with pytest.raises(ConfigError, match=r"vocabulary\.min_count: was 2, is now 3"):
        train(tmp_path / "run", reading(other, SMALL_MODEL | {"resume": True}))

    shutil.copy(other / "_vocabulary.safetensors", one)
    with pytest.raises(DataError, match=r"_vocabulary\.safetensors is missing or damaged"):
        job_of(reading(one))
    manifest = json.loads((one / "manifest.json").read_text())
    (one / "manifest.json").write_text(json.dumps(manifest | {"format": "orc"}))
    with pytest.raises(DataError, match=r"manifest\.json is damaged"):
        job_of(reading(one))
    (one / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(DataError, match=r"format 99.*Upgrade"):
        job_of(reading(one))


def test_some_shards_or_rows_can_be_taken_alone(tmp_path, raw):
    folder = prepare(raw, tmp_path / "out", {"features.vocab_sizes": 99})
    expected = batches_of(reading(raw, SHAPE | {"features.vocab_sizes": 99, "data.max_rows": 800}))
    assert_same_batches(batches_of(reading(folder / "train" / "part-0000[01].*")), expected)
    assert_same_batches(batches_of(reading(folder, {"data.max_rows": 800})), expected)


def test_synthetic_rows_are_written_in_model_gardens_layout(tmp_path):
    settings = {"data.max_rows": 300, "features.multi_hot_sizes": [3, 1, 2]}
    folder = tmp_path / "out"
    assert exit_status(None, folder, settings | {"data": "synthetic", "format": "tfrecord"}) == 0
    records = next(
        iter(tf.data.TFRecordDataset(folder / "train" / "part-00000.tfrecord").batch(999))
    )
    spec = {
        "label": tf.io.FixedLenFeature([], tf.int64),
        "dense-feature-2": tf.io.FixedLenFeature([], tf.float32),
        "sparse-feature-3": tf.io.FixedLenFeature([3], tf.int64),
    }
    parsed, batch = (
        tf.io.parse_example(records, spec),
        job_of(SHAPE | settings).train.take(np.arange(300)),
    )
    np.testing.assert_array_equal(parsed["label"], batch["label"])
    np.testing.assert_array_equal(parsed["dense-feature-2"], batch["dense"][:, 1])
    np.testing.assert_array_equal(parsed["sparse-feature-3"], batch["ids"][:, :3])


def test_on_ray_it_writes_the_same_bytes(tmp_path, raw, ray_cluster):
    settings = {"data.shuffle": True, "features.min_count": 2, "data.eval_fraction": 0.1}
    on_ray = settings | {"cluster.num_workers": 1, "data.cache_dir": tmp_path / "cache"}
    assert contents(prepare(raw, tmp_path / "a", on_ray)) == contents(
        prepare(raw, tmp_path / "b", settings)
    )
