"""Which settings count as set, which apply to a run, and which a resume compares."""

import json
import pickle
import shutil
from dataclasses import asdict, replace

import pytest

from ranking import Config, ConfigError, FeaturesConfig, ModelConfig, cli
from ranking.core.checkpoint.files import Checkpoints
from ranking.core.config import folder
from ranking.core.config.applicable import applicable_settings
from ranking.core.config.checks import checked_config
from ranking.core.config.declaration import Declaration
from ranking.core.system.storage import Location
from tests.support import logs
from tests.support.runs import config_of, train
from tests.support.tiny import TINY


def test_a_count_that_is_named_on_the_command_line_is_set_even_at_its_default(tmp_path, capsys):
    file = logs.write_tsv(tmp_path / "a.tsv", logs.raw_rows(50))
    words = ["plan", "data=tsv", f"data.train={file}", "data.dense_columns=[1,2]"]
    assert cli.main([*words, "features.num_dense=13"]) == 2
    assert "names 2 columns, but features.num_dense is 13" in capsys.readouterr().err
    # A program's or a file's config has a value for every key, so its defaults still give way.
    data = {"format": "tsv", "train": file, "dense_columns": [1, 2]}
    for features in (FeaturesConfig(), asdict(FeaturesConfig())):
        assert checked_config({"data": data, "features": features}).features.num_dense == 2


def test_a_default_that_is_named_may_not_contradict_prepared_data(tmp_path, capsys):
    file = logs.write_tsv(tmp_path / "ids.tsv", logs.encoded_rows(200, num_dense=2, num_sparse=3))
    wrapped = ["features.vocab_sizes=7", "features.wrap_ids=true", "cluster.num_workers=0"]
    sizes = ["features.num_dense=2", "features.num_sparse=3"]
    assert cli.main(["prepare", f"input={file}", f"output={tmp_path}/out", *wrapped, *sizes]) == 0
    words = ["train", "data=auto", f"data.train={tmp_path}/out", "cluster.num_workers=0"]
    for named in ("features.wrap_ids=false", "features.num_sparse=26"):
        assert cli.main([*words, named, f"run_dir={tmp_path}/refused"]) == 2
        assert f"{named.partition('=')[0]} is " in capsys.readouterr().err
    undecided = ["features.vocab_sizes=auto", "features.min_count=null"]
    assert cli.main([*words, *undecided, f"run_dir={tmp_path}/run"]) == 0
    stored = (tmp_path / "run" / "config.yaml").read_text()
    assert "wrap_ids: false" in stored and "_named:" not in stored
    assert cli.main(["train", "--from", f"{tmp_path}/run", f"run_dir={tmp_path}/again"]) == 0


def test_only_the_settings_with_an_effect_apply():
    plain_run = applicable_settings(config_of({"model.name": "wide_deep"}))
    other = {"model.name": "finalmlp", "optimizer.dense.name": "adam", "cluster.num_workers": 2}
    other |= {"optimizer.embedding.name": "sgd", "optimizer.dense.schedule.decay_steps": 9}
    other_run = applicable_settings(config_of(other | {"data.format": "tsv", "data.train": "a"}))
    assert plain_run.keys() - other_run.keys() == {
        *(f"data.synthetic.{key}" for key in ("labels", "click_rate", "missing_rate", "seed")),
        "features.multi_hot_expansion",
        "optimizer.embedding.epsilon",
        *(f"optimizer.{part}.initial_accumulator" for part in ("embedding", "dense")),
    }
    assert other_run.keys() - plain_run.keys() == {
        *(f"data.{key}" for key in ("train", "encoded", "on_bad_rows", "split")),
        *(f"model.{key}" for key in ("bottom_mlp", "second_mlp", "gate_mlp", "fusion_heads")),
        *(f"model.{key}" for key in ("gates", "gate_columns", "second_gate_columns")),
        "optimizer.dense.schedule.shape",
        *(f"optimizer.dense.{key}" for key in ("beta1", "beta2")),
        *(f"optimizer.dense.schedule.{k}" for k in ("decay_start", "decay_power", "final_factor")),
        *(f"cluster.{key}" for key in ("max_failures", "wait_seconds", "max_replicated_rows")),
    }


@pytest.fixture(scope="module")
def half_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("half")
    train(run, TINY | {"model.name": "dlrm", "trainer.max_steps": 2})
    return run


def resume(run, settings):
    same = TINY | {"model.name": "dlrm", "trainer.max_steps": 3, "resume": True}
    return train(run, same | settings)["train"]["steps"]


def test_a_resume_compares_only_the_settings_that_its_model_uses(half_run, tmp_path):
    run = shutil.copytree(half_run, tmp_path / "run")
    with pytest.raises(ConfigError, match=r"differ:\n  model.dropout: was 0.0, is now 0.5\nRepeat"):
        resume(run, {"model.dropout": 0.5, "model.cross_layers": 5})
    assert resume(run, {"model.cross_layers": 5, "model.fusion_heads": 1}) == 3


@pytest.mark.parametrize(
    ("place", "key", "other"),
    [
        (["model", "pooling"], "model.pooling", "sum"),
        (["trainer", "cached_batch"], "trainer.cached_batch", True),
        (["data", "synthetic", "missing_rate"], "data.synthetic.missing_rate", 0.5),
        (["objective", "optimizer.dense.l2"], "optimizer.dense.l2", 0.5),
    ],
)
def test_a_setting_that_a_run_predates_had_its_default(half_run, tmp_path, place, key, other):
    run = shutil.copytree(half_run, tmp_path / "run")
    checkpoint = Checkpoints(Location.of(run / "checkpoints")).latest()
    group = identity = json.loads(json.dumps(checkpoint.manifest["run"]))
    for name in place[:-1]:
        group = group[name]
    default = group.pop(place[-1])
    checkpoint.amend({"run": identity})
    with pytest.raises(ConfigError, match=f"{key}: was {default}, is now {other}"):
        resume(run, {key: other})
    assert resume(run, {}) == 3


def test_a_checked_config_needs_no_yaml_files_where_it_is_sent(monkeypatch, tmp_path):
    sent = pickle.dumps(config_of({"model.name": "deepfm"}))
    monkeypatch.setattr(folder, "_PACKAGE", tmp_path)
    assert pickle.loads(sent).model.table_widths(2) == (17, 17)
    with pytest.raises(ConfigError):
        ModelConfig(name="deepfm").table_widths(2)


def test_a_model_config_is_a_plain_frozen_dataclass():
    checked = checked_config(Config(model=ModelConfig(name="deepfm"))).model
    assert {checked, ModelConfig(**asdict(checked))} == {ModelConfig(name="deepfm")}
    assert checked.has_first_order and not replace(checked, name="dlrm").has_first_order
    with pytest.raises(ConfigError, match=r"model.name is 'dcn'; expected .*dcn_v2 or .* custom"):
        checked_config(Config(model=ModelConfig(name="dcn")))


def test_a_declaration_cannot_be_overridden(capsys):
    assert cli.main(["plan", "model=finalmlp", "+model._declares_.first_order=true"]) == 2
    assert "describes the model's code" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("written", "good", "converted", "bad"),
    [
        ("Width | None", None, None, 0),
        ("Column | None", "user", "user", 0.5),
        ("bool", True, True, 1),
        (["Width"], [8, 1e3], (8, 1000), [8, 0]),
        ({"one_of": ["a", "b"]}, "b", "b", "c"),
    ],
)
def test_the_types_that_a_model_can_declare(written, good, converted, bad):
    declaration = Declaration(types={"key": written}, defaults={"key": good})
    assert declaration.own_settings({}, "model.") == {"key": converted}
    with pytest.raises(ConfigError, match=r"model\.key is .*; expected"):
        declaration.own_settings({"key": bad}, "model.")
    with pytest.raises(ConfigError, match="has 'Sise'; expected one of Count, Size"):
        replace(declaration, types={"key": "Sise"}).own_settings({}, "model.")
