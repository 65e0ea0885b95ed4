"""Which rows of a shared table a batch gets."""

import numpy as np
import pytest
from scipy import stats

from ranking import ConfigError, cli
from ranking.export.encode import SHARED_KEY, uniform
from tests.support import logs
from tests.support.runs import assert_same_batches, batches_of, job_of, train

SHAPE = {"features.num_dense": 1, "features.num_sparse": 2, "data.eval_fraction": 0}


def of_file(path, format="tsv"):
    return SHAPE | {"data.format": format, "data.train": path}


@pytest.fixture
def log(tmp_path):
    """Each row has a token of its own, in both columns, but for the first, which has none."""
    rows = [[str(n % 2), str(n), *[f"a{n:07x}" if n else ""] * 2] for n in range(3000)]
    return logs.write_tsv(tmp_path / "log.tsv", rows)


def test_tokens_meet_only_by_the_shared_tables_own_chance(log):
    def ids(rows):
        settings = {"features.shared_table_rows": rows, "features.max_vocab_size": 50}
        return job_of(of_file(log) | settings).train.take(np.arange(3000))["ids"]

    assert len(np.unique(ids(2**30))) == 6000
    assert stats.chisquare(np.bincount(ids(100).ravel(), minlength=100)).pvalue > 0.001
    assert ids(100).max() == 99


@pytest.mark.parametrize("expansion", ["hash", "random", "mlperf"])
def test_each_id_of_an_expanded_bag_is_hashed_for_its_feature(log, expansion):
    settings = of_file(log) | {"features.vocab_sizes": 500, "features.multi_hot_sizes": [2, 3]}
    settings |= {"features.multi_hot_expansion": expansion, "features.dense_as": "both"}
    settings |= {"data.max_rows": 100, "trainer.epochs": 2}
    shared = batches_of(settings | {"features.shared_table_rows": 97})
    expected = batches_of(settings)
    keys = [SHARED_KEY + feature for feature in (0, 0, 1, 1, 1, 2)]
    for batch in expected:
        for ids in batch["ids"]:
            pairs = zip(keys, ids.tolist(), strict=True)
            ids[:] = [-1 if one == -1 else uniform(key, one, 97) for key, one in pairs]
    assert (expected[-1]["ids"] == -1).any()
    assert_same_batches(shared, expected)


@pytest.mark.parametrize("format", ["parquet", "tsv"])
def test_prepared_rows_keep_their_table_or_take_another(tmp_path, log, format):
    keys = {"features.multi_hot_sizes": [2, 3], "features.multi_hot_expansion": "random"}
    keys |= {"features.shared_table_rows": 97, "data.shuffle": False, "cluster.num_workers": 0}
    words = [f"{key}={value}" for key, value in (SHAPE | keys).items()]
    output = tmp_path / "prepared"
    cli.main(["prepare", f"input={log}", f"output={output}", f"format={format}", *words])
    run = {"data.shuffle": False, "trainer.epochs": 2}
    for other in ({}, {"features.shared_table_rows": 1000}):
        prepared = batches_of(of_file(output, format) | run | other)
        assert_same_batches(prepared, batches_of(of_file(log) | keys | run | other))


def test_init_from_keeps_the_table_and_refuses_another(tmp_path, log):
    settings = of_file(log) | {"trainer.max_steps": 1}
    train(tmp_path / "run", settings | {"features.shared_table_rows": 97})
    settings["init_from"] = str(tmp_path / "run")
    assert job_of(settings).config.features.shared_table_rows == 97
    with pytest.raises(ConfigError, match="shared_table_rows: was 97, is now 98"):
        job_of(settings | {"features.shared_table_rows": 98})
