"""Settings beyond a limit or the memory are refused before any work, and the benchmarks' pass."""

import resource
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
import torch

from ranking import ConfigError, cli
from ranking.cluster import job_size
from ranking.core.config.settings import SyntheticConfig
from ranking.core.features import Features
from ranking.core.system.storage import Location
from ranking.data.formats.synthetic import SyntheticRows
from ranking.data.splits.splits import open_splits
from ranking.torch_backend.models import count_parameters
from ranking.training.job import plan_job
from ranking.training.memory import GIB
from ranking.training.out_of_memory import out_of_memory_explained
from tests.support.commands import run_command
from tests.support.paths import ROOT
from tests.support.runs import config_of, train
from tests.support.tiny import TINY

DEEP = str([1] * 1001).replace(" ", "")
BEYOND = {
    "trainer.global_batch_size=10000000": "4,194,304",
    "trainer.global_batch_size=2000000": "250,000,000",
    "features.multi_hot_sizes=65536": "50,000",
    "features.multi_hot_sizes=1000 trainer.global_batch_size=65536": "250,000,000",
    "features.num_dense=1000000": "10,000",
    "features.num_sparse=9990": "10,000",
    "features.min_count=100000000000000000000": "1,000,000,000,000",
    "model.cross_layers=1000000": "1,000",
    f"model.top_mlp={DEEP}": "1,000",
    "model.top_mlp=[65536,65536]": "2,000,000,000",
    "model.embedding_dim=2048 model.cross_rank=null": "2,000,000,000",
    "model.embedding_dim=65536 features.num_sparse=100": "4,194,304",
    "data.max_rows=1000000000000000": "1,000,000,000,000",
    "data.eval_rows=1000000000000000": "1,000,000,000,000",
    "data.max_rows=10000000000 data.negative_sample_rate=0.1": "1,000,000,000",
    "data.lanes=100000 trainer.global_batch_size=65536": "8,192",
    "trainer.epochs=1000000000000000": "1,000,000,000,000",
    "trainer.max_steps=100000000000000000000": "1,000,000,000,000",
    "cluster.num_workers=1000000": "8,192",
}


def assert_refused(command, words, limit, *others):
    """The first word's key is to blame."""
    with pytest.raises(ConfigError) as refusal:
        run_command(command, "cluster.num_workers=0", *words.split(), *others)
    assert words.partition("=")[0] in str(refusal.value)
    assert f"the limit is {limit}." in str(refusal.value)


@pytest.mark.parametrize("words", BEYOND, ids=lambda words: words[:70])
def test_training_and_its_plan_name_the_key_and_the_limit(tmp_path, words):
    for command in ("train", "plan"):
        assert_refused(command, words, BEYOND[words], f"run_dir={tmp_path}/run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        ("shard_rows=1", "50,000"),
        ("features.multi_hot_sizes=65536", "50,000"),
        ("data.max_rows=1000000000000000", "1,000,000,000,000"),
    ],
)
def test_so_does_prepare(tmp_path, words, limit):
    assert_refused("prepare", words, limit, "data.format=synthetic", f"output={tmp_path}/out")
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    wide = {"features.multi_hot_sizes": 100, "features.num_sparse": 3, "features.vocab_sizes": 9}
    train(folder, TINY | wide | {"trainer.max_steps": 1})
    return folder


def test_so_do_evaluate_and_predict(run):
    for command in ("evaluate", "predict"):
        assert_refused(command, "batch_size=10000000", "4,194,304", f"model_dir={run}")
    # It is cut to the rows that there are.
    run_command("evaluate", "batch_size=4000000", f"model_dir={run}")


def test_a_run_stored_with_settings_beyond_a_limit_still_opens(run):
    file = run / "config.yaml"
    text = file.read_text()
    batch = f"global_batch_size: {TINY['trainer.global_batch_size']}"
    assert batch in text
    file.write_text(text.replace(batch, "global_batch_size: 16000000"))
    run_command("evaluate", f"model_dir={run}")
    file.write_text(text)


def check_size(settings):
    config = config_of(settings)
    splits = open_splits(config)
    job_size.check_job_size(plan_job(config, splits, Location.of("never-created")), splits, 1)


@pytest.mark.parametrize("sizes", [[2000] * 600, [1000, 3000] * 300], ids=["fixed", "varying"])
def test_the_bags_of_the_data_count(tmp_path, sizes):
    offsets = np.r_[0, np.cumsum(sizes)]
    bags = pa.ListArray.from_arrays(offsets, np.zeros(offsets[-1], np.int32))
    pq.write_table(pa.table({"label": np.arange(600) % 2, "C1": bags}), tmp_path / "a")
    files = {"data.format": "parquet", "data.train": [tmp_path / "a"], "features.num_dense": 0}
    files |= {"features.num_sparse": 1, "data.eval_fraction": 0, "trainer.global_batch_size": 600}
    check_size(files)
    with pytest.raises(ConfigError, match=r"600 rows .*\n.*Lower"):
        check_size(files | {"cluster.worker_memory_gib": 0.005})
    padded = files | {"trainer.global_batch_size": 200_000, "cluster.worker_memory_gib": 80}
    if len(set(sizes)) > 1:  # padding then holds no ids
        check_size(padded)
    else:
        with pytest.raises(ConfigError, match="200,000 rows of 2,000 ids make 400,000,000 ids"):
            check_size(padded)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"trainer.global_batch_size": 500_000}, "a batch of 500,000 rows"),
        ({"model.top_mlp": [20_000, 20_000]}, "408,813,825 dense parameters"),
        ({"features.multi_hot_sizes": 1000}, "131,072 rows that are read ahead"),
        ({"model.cross_layers": 1000, "trainer.global_batch_size": 4096}, "a batch of 4,096 rows"),
    ],
)
def test_what_is_within_the_limits_is_refused_only_where_it_cannot_fit(settings, cause):
    check_size(settings | {"cluster.worker_memory_gib": 80})
    with pytest.raises(ConfigError, match=f"for {cause}.* 4.00 GiB"):
        check_size(settings | {"cluster.worker_memory_gib": 4})


def test_the_largest_batch_of_the_benchmarks_passes_with_the_largest_bags():
    model = {"model.embedding_dim": 128, "model.top_mlp": [1024, 1024, 512, 256]}
    check_size(model | {"trainer.global_batch_size": 262_144, "cluster.worker_memory_gib": 80})


@pytest.mark.parametrize("name", ["dcn_v2", "deepfm", "dlrm", "finalmlp", "wide_deep"])
@pytest.mark.parametrize("columns", [3, 200])
def test_no_large_model_goes_uncounted(name, columns):
    model = config_of({"model.name": name, "model.cross_rank": None}).model
    features = Features(13, (9,) * columns, None)
    assert count_parameters(model, features) <= job_size.rough_ceiling(model, features)


def test_more_workers_than_this_machine_can_hold(tmp_path):
    with pytest.raises(ConfigError, match=r"cluster\.num_workers is 8,192; the limit on this"):
        train(tmp_path, {"cluster.num_workers": 8192})


def test_wide_synthetic_rows_are_made_in_bounded_blocks():
    wide = SyntheticRows(2000, "train", 0, (9,) * 9000, SyntheticConfig())
    assert list(wide.blocks()) == [(0, 512), (512, 1024), (1024, 1536), (1536, 2000)]
    assert next(replace(wide, rows=10**11, vocab_sizes=(9,) * 26).blocks()) == (0, 16_384)


@pytest.mark.parametrize(
    ("allocate", "gist"),
    [
        (lambda: bytearray(2**60), "MemoryError"),
        (lambda: np.empty(2**58, np.int8), r"Unable to allocate 256\. PiB"),
        (lambda: pa.allocate_buffer(2**60), "MemoryError"),
        (lambda: torch.empty(2**58), "tried to allocate"),
    ],
)
def test_every_librarys_error_gives_the_one_message(allocate, gist):
    with pytest.raises(ConfigError, match=f"out of memory .*{gist}.*\nLower the batch"):
        out_of_memory_explained()(allocate)()


def test_tensorflows_does_too_and_other_errors_pass():
    with pytest.raises(ConfigError, match="out of memory"), out_of_memory_explained():
        raise tf.errors.ResourceExhaustedError(None, None, "OOM")  # a real one waits ten seconds
    with pytest.raises(RuntimeError), out_of_memory_explained():
        torch.zeros(2) @ torch.zeros(3)


def exhausting(batch):
    return np.empty(2**58, np.int8)


def test_memory_that_runs_out_in_a_step_is_one_message(tmp_path, capsys):
    words = ["cluster.num_workers=0", f"data.collate_fn={__name__}.exhausting", "data.max_rows=99"]
    assert cli.main(["train", f"run_dir={tmp_path}/run", *words]) == 2
    assert "error: out of memory (Unable to allocate" in capsys.readouterr().err


@pytest.mark.processes
def test_a_cap_on_the_address_space_counts(tmp_path):
    script = (
        f"import resource, sys; resource.setrlimit({resource.RLIMIT_AS}, ({4 * GIB},) * 2); "
        "from ranking.cli import main; sys.exit(main())"
    )
    words = ["trainer.global_batch_size=400000", "cluster.num_workers=0", f"run_dir={tmp_path}"]
    done = subprocess.run(
        [sys.executable, "-c", script, "train", *words], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 2
    assert "3.25 GiB (ulimit -v, less the framework)" in done.stderr
