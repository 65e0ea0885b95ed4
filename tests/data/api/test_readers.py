"""The arguments of `read_tsv`, `read_parquet` and `read_synthetic`, and `encoding_from`."""

import inspect
from collections import Counter
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest

from ranking import ConfigError, DataError, FeaturesConfig
from ranking.data import read_parquet, read_synthetic, read_tsv, to_tf
from tests.support.commands import run_command
from tests.support.runs import SMALL_MODEL, job_of, train

COLUMNS = {"label_column": "bought", "dense_columns": ["price"], "sparse_columns": ["shop", "item"]}


def table_of(rows, seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "item": [f"item-{n}" for n in random.integers(0, 30, rows)],
            "bought": random.integers(0, 2, rows),
            "price": random.integers(0, 500, rows),
            "shop": [f"shop-{n}" for n in random.integers(0, 4, rows)],
            "share": random.integers(1, 4, rows),
        }
    )


TRAINING, HELD_OUT = table_of(60, 0), table_of(40, 1)


def saved(table, path, **options):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        table.to_parquet(path)
    else:
        table.to_csv(path, index=False, **options)
    return path


def keys_of(arguments):
    features = {item.name for item in fields(FeaturesConfig)}
    return {f"{'features' if k in features else 'data'}.{k}": v for k, v in arguments.items()}


def all_of(dataset):
    return dataset.take_batch(10**6)


def assert_rows_of(split, dataset):
    expected = split.take(np.arange(split.source.rows))
    del expected["row"]
    found = all_of(dataset)
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, strict=True, err_msg=name)


def test_every_reader_takes_every_key_of_the_features():
    keys = {item.name for item in fields(FeaturesConfig) if item.compare}
    text, parquet, synthetic = (
        inspect.signature(reader).parameters.keys()
        for reader in (read_tsv, read_parquet, read_synthetic)
    )
    assert keys <= text & parquet & synthetic
    assert text ^ parquet == {"delimiter", "header", "decimal_mark"}


@pytest.mark.parametrize(
    "arguments",
    [
        {"min_count": 2, "max_vocab_size": 9, "dense_as": "both", "weight_column": "share"},
        {"max_vocab_size": 50, "count_transform": "log_plus_3", "id_column": "share"},
        {"shared_table_rows": 50},
        {"vocab_sizes": 50, "multi_hot_sizes": [2, 3], "multi_hot_expansion": "mlperf"},
        {"sparse_columns": ["share"], "encoded": True, "vocab_sizes": 2, "wrap_ids": True},
    ],
)
def test_text_and_parquet_give_the_rows_that_train_gets(ray_cluster, tmp_path, arguments):
    arguments = COLUMNS | arguments
    text, parquet = (saved(TRAINING, tmp_path / name) for name in ("a.csv", "a.parquet"))
    data = {"data.format": "tsv", "data.train": text, "data.eval_fraction": 0}
    split = job_of(data | keys_of(arguments)).train
    assert_rows_of(split, read_tsv(text, **arguments))
    assert_rows_of(split, read_parquet(parquet, **arguments))


def test_buckets_are_features_of_their_own_in_to_tf(ray_cluster, tmp_path):
    path = saved(TRAINING, tmp_path / "a.csv")
    rows = read_tsv(path, dense_as="tokens", multi_hot_sizes=2, **COLUMNS)
    ((features, _, _),) = to_tf(rows)
    assert features["dense_features"].shape == (60, 0)
    assert [ids.shape[1] for ids in features["sparse_features"].values()] == [2, 2, 1]


def test_evaluation_files_take_the_vocabulary_of_the_training_files(ray_cluster, tmp_path):
    arguments = COLUMNS | {"min_count": 2}
    training = read_tsv(saved(TRAINING, tmp_path / "a.csv"), **arguments)
    id_of = dict(zip(TRAINING["item"], all_of(training)["ids"][:, 1].tolist(), strict=True))
    frequent = {item for item, count in Counter(TRAINING["item"]).items() if count >= 2}
    assert sorted(id_of[item] for item in frequent) == list(range(2, 2 + len(frequent)))
    expected = [id_of[item] if item in frequent else 1 for item in HELD_OUT["item"]]
    assert 1 in expected

    reordered = saved(HELD_OUT.iloc[:, ::-1], tmp_path / "b.parquet")
    for held_out in (
        read_parquet(reordered, encoding_from=training),
        read_tsv(saved(HELD_OUT, tmp_path / "b.csv"), encoding_from=training, **arguments),
    ):
        assert all_of(held_out)["ids"][:, 1].tolist() == expected
    with pytest.raises(ConfigError, match="min_count is settled by encoding_from"):
        read_parquet(reordered, encoding_from=training, min_count=3)
    for source in (training.limit(5), reordered):
        with pytest.raises(ConfigError, match="encoding_from must be"):
            read_parquet(reordered, encoding_from=source)


def test_the_encoding_of_a_run_or_of_prepared_data(ray_cluster, tmp_path):
    files = saved(TRAINING, tmp_path / "a.csv"), saved(HELD_OUT, tmp_path / "b.csv")
    keys = keys_of(COLUMNS | {"min_count": 2, "weight_column": "share", "multi_hot_sizes": 2})
    settings = {"data.format": "tsv", "data.train": files[0], "data.eval": files[1]} | keys
    job, run, shards = job_of(settings), tmp_path / "run", tmp_path / "shards"
    train(run, settings | SMALL_MODEL | {"trainer.max_steps": 1})
    words = keys | {"input": files[0], "output": shards, "cluster.num_workers": 0}
    run_command("prepare", *(f"{key}={value}".replace(" ", "") for key, value in words.items()))

    assert_rows_of(job.eval, read_tsv(files[1], encoding_from=run))
    assert_rows_of(job.eval, read_tsv(files[1], encoding_from=shards))
    assert_rows_of(job.train, read_parquet(shards))
    assert_rows_of(job.train, read_parquet(shards, encoding_from=run))
    with pytest.raises(DataError, match="is not encoded as encoding_from is"):
        read_parquet(shards, encoding_from=read_tsv(files[0], **COLUMNS))
    with pytest.raises(ConfigError, match=r"min_count is 5, but .* was prepared with 2"):
        read_parquet(shards, min_count=5)


@pytest.mark.parametrize("suffix", [".txt", ".parquet"])
def test_the_rest_of_the_columns_with_bags_and_labels_in_words(ray_cluster, tmp_path, suffix):
    table = pd.DataFrame(
        {
            "bought": ["sold", "kept", "kept"],
            "price": [1.5, 2.25, 0.5],
            "shop": ["a", "b", "a"],
            "seen": ["x^y", "y", "x^y^z"],
        }
    )
    arguments = {
        "label_column": "bought",
        "positive_label": "sold",
        "dense_columns": ["price"],
        "sparse_columns": "rest",
        "bag_separator": "^",
        "min_count": 2,
        "dense_transform": "none",
    }
    read, spelling = read_parquet, {}
    if suffix == ".txt":
        read, spelling = read_tsv, {"delimiter": "!", "header": True, "decimal_mark": ","}
    path = saved(table, tmp_path / f"a{suffix}", sep="!", decimal=",")
    training = read(path, **arguments, **spelling)
    for rows in (training, read(path, encoding_from=training, **spelling)):
        found = all_of(rows)
        assert found["label"].tolist() == [1, 0, 0]
        assert found["dense"].tolist() == [[1.5], [2.25], [0.5]]
        assert found["lengths"].tolist() == [[1, 2], [1, 1], [1, 3]]
        assert [ids.tolist() for ids in found["ids"]] in (
            [[2, x, y], [1, y], [2, x, y, 1]] for x, y in ((2, 3), (3, 2))
        )


def test_a_folder_stands_for_all_its_files_and_ids_stay_as_they_are(ray_cluster, tmp_path):
    # Numbered across the columns, for which `train` would build a vocabulary.
    rows = [[n % 2, n % 50, 50 + n % 50, 100 + n % 50] for n in range(300)]
    for at, name in enumerate(("test", "train", "valid")):
        table = pd.DataFrame(rows[100 * at : 100 * at + 100], columns=["label", "a", "b", "c"])
        saved(table.assign(c=table["c"] + at), tmp_path / "logs" / f"{name}.csv")
    found = all_of(read_tsv(tmp_path / "logs", sparse_columns="rest"))
    assert found["ids"].tolist() == [[a, b, c + n // 100] for n, (_, a, b, c) in enumerate(rows)]


def test_a_count_that_is_given_holds_against_the_columns(tmp_path):
    with pytest.raises(ConfigError, match=r"names 2 columns, but features\.num_sparse is 26"):
        read_tsv(saved(TRAINING, tmp_path / "a.csv"), num_sparse=26, **COLUMNS)


def test_synthetic_rows_are_those_of_train(ray_cluster):
    features = {"num_dense": 2, "num_sparse": 3, "vocab_sizes": 40, "min_count": 2}
    data = {"data.max_rows": 200, "data.synthetic.seed": 3, "data.synthetic.click_rate": 0.5}
    job, arguments = job_of(data | keys_of(features)), features | {"seed": 3, "click_rate": 0.5}
    assert_rows_of(job.train, read_synthetic(200, **arguments))
    assert_rows_of(job.eval, read_synthetic(200, split="eval", **arguments))
    garden = all_of(read_synthetic(50, labels="garden", multi_hot_sizes=1))
    np.testing.assert_array_equal(garden["label"], garden["dense"].mean(axis=1) >= 0.5)
    assert garden["ids"].shape == (50, 26)
    with pytest.raises(ConfigError, match="split is 'valid'"):
        read_synthetic(split="valid")
