"""The warning that a pass over every row will take most of a step."""

import pytest

from benchmarks.commands import config_from
from ranking import cli
from ranking.core.config.folder import config_dir
from ranking.core.features import Features
from ranking.torch_backend.models import count_parameters
from ranking.training.table_cost import whole_table_warning

ADAM = "optimizer.embedding.name=adam"


def warning(rows, *overrides, tables=26):
    config = config_from("trainer.global_batch_size=2048", *overrides)
    features = Features(13, (rows,) * tables, (1,) * tables)
    return whole_table_warning(config, features, count_parameters(config.model, features))


def test_it_names_each_cause_and_its_remedy():
    causes = ADAM, "optimizer.embedding.l2=0.1", "trainer.ema_decay=0.9"
    text = warning(500_000, *causes)
    # 13 million rows of 16 floats: the weights, two slots, the gradient and the average.
    assert "with Adam and L2 and a moving average, every step passes over all 3.87 GiB" in text
    remedies = text.partition(" set ")[2].partition(". ")[0].split()
    assert remedies[0] == "optimizer.embedding.name=lazy_adam"
    assert warning(500_000, *causes, *remedies) is None
    assert "set optimizer.embedding.weight_decay=0." in warning(
        500_000, "optimizer.embedding.weight_decay=0.1"
    )


@pytest.mark.parametrize(
    ("rows", "overrides"),
    [
        (5_000, ["trainer.global_batch_size=8"]),  # quick, whatever its share
        (500_000, ["trainer.global_batch_size=65536"]),
        (500_000, ["model.top_mlp=[2048,2048]"]),
        (100_000, ["cluster.use_gpu=true"]),
    ],
)
def test_there_is_none_for_small_tables_or_beside_much_other_work(rows, overrides):
    assert warning(rows, ADAM, *overrides) is None


@pytest.mark.parametrize("data_set", ["frappe_x1", "criteo_x4"])
def test_there_is_none_for_a_published_preset(data_set):
    tables, rows = {"frappe_x1": (10, 5_389), "criteo_x4": (39, 910_747)}[data_set]
    features = Features(0, (rows // tables,) * tables, (1,) * tables, ("user", "item"))
    for file in (config_dir() / "experiment" / data_set).glob("[a-z]*"):
        config = config_from(f"experiment={data_set}/{file.stem}")
        assert config.optimizer.embedding.updates_all_rows
        dense = count_parameters(config.model, features)
        assert whole_table_warning(config, features, dense) is None, file.stem


@pytest.mark.parametrize("command", ["train", "plan"])
def test_it_is_given_before_training(tmp_path, capsys, command):
    words = f"{ADAM} features.vocab_sizes=12000 data.max_rows=64 data.eval_fraction=0"
    assert cli.main([command, *words.split(), "cluster.num_workers=0", f"run_dir={tmp_path}"]) == 0
    before = "".join(capsys.readouterr()).partition("Trained")[0]
    assert "optimizer.embedding.name=lazy_adam" in before
