"""BARS's presets: their sizes against the published ones, and a run of each kind of file."""

import json

import numpy as np
import pytest

from benchmarks import frappe
from benchmarks.commands import config_from, frappe_overrides
from ranking import ConfigError, cli
from ranking.core.config.checks import checked_config
from ranking.core.config.declaration import model_names
from ranking.core.config.folder import config_dir
from ranking.core.features import Features
from ranking.torch_backend.models import count_parameters
from tests.support import logs
from tests.support.runs import history, job_of, saved_tensors

FRAPPE = Features(0, (1,) * 10, (1,) * 10, ("user", "item"))
# The parameters in BARS's logs, less its tables (rows × width), and less the biases that we leave
# out: those before a batch norm, and those that would only be added to another.
DENSE_PARAMETERS = {
    "frappe_x1/lr": 5_390 - 5_389,
    "frappe_x1/fm": 59_280 - 5_389 * 11,
    "frappe_x1/mlp": 417_891 - 5_389 * 10 - 1_200,
    "frappe_x1/wide_deep": 423_280 - 5_389 * 11 - 1_200,
    "frappe_x1/deepfm": 423_280 - 5_389 * 11 - 1_200,
    "frappe_x1/dcn_v2": 458_391 - 5_389 * 10 - 1_200,
    "frappe_x1/xdeepfm": 429_809 - 5_389 * 11 - 1_201,
    "frappe_x1/autoint": 622_180 - 5_389 * 10 - 1_201,
    "frappe_x1/masknet": 571_691 - 5_389 * 10,
    "frappe_x1/finalmlp": 253_392 - (5_399 + 956 + 4_084) * 10 - 501,
    "frappe_x1/finalnet_1b": 256_791 - 5_399 * 10,
    "frappe_x1/finalnet": 338_502 - 5_399 * 10,
    "criteo_x4/dcn_v2": 20_382_577 - 910_747 * 16 - 5_000,
    "criteo_x4/finalmlp": 19_524_954 - 910_747 * 16 - 1,
    "criteo_x4/finalnet": 18_153_050 - 910_747 * 16,
    "criteo_x4/masknet": 20_358_077 - 910_747 * 16,
}


def presets(data_set):
    return sorted(file.stem for file in (config_dir() / "experiment" / data_set).glob("[a-z]*"))


@pytest.mark.parametrize("preset", DENSE_PARAMETERS)
def test_a_preset_has_the_published_number_of_parameters(preset):
    features = FRAPPE if "frappe" in preset else Features(0, (1,) * 39, (1,) * 39)
    model = config_from(f"experiment={preset}").model
    assert count_parameters(model, features) == DENSE_PARAMETERS[preset]


def test_every_model_on_a_board_has_its_preset():
    assert presets("criteo_x4") == [name for name in model_names() if name != "dlrm"]
    assert presets("frappe_x1") == sorted({name.partition(":")[0] for name in frappe.PUBLISHED})
    for name in presets("criteo_x4"):
        config = checked_config(config_from(f"experiment=criteo_x4/{name}", "data.train=rows"))
        assert (config.model.name, config.optimizer.clip_norm) == (name, 10)


def run(folder, preset, *words):
    words = [f"experiment={preset}", f"run_dir={folder}", "cluster.num_workers=0", *words]
    assert cli.main(["train", *words, "trainer.global_batch_size=200", "trainer.epochs=3"]) == 0
    return json.loads((folder / "metrics.json").read_text())


def test_a_frappe_preset_needs_only_its_files_and_finds_its_gates_by_name(tmp_path, capsys):
    ids = np.random.default_rng(0).integers(0, 20, (3, 600, 3))
    for name, rows in zip(("train", "valid", "test"), ids, strict=True):
        lines = (f"{int(item < 8)},{city},{20 + user},{40 + item}\n" for city, user, item in rows)
        (tmp_path / f"{name}.csv").write_text("label,city,user,item\n" + "".join(lines))
    files = frappe_overrides(tmp_path)
    metrics = run(tmp_path / "run", "frappe_x1/finalmlp", *files)
    assert metrics["test"]["auc"] > 0.95
    assert metrics["embedding_parameters"] == 21 * 50
    tensors = saved_tensors(tmp_path / "run")
    assert [tensors[f"embeddings.{n}"].shape for n in range(3)] == [(21, 10), (21, 20), (21, 20)]
    assert len(history(tmp_path / "run", "eval")) == 3
    assert (
        cli.main(["plan", "experiment=frappe_x1/finalmlp", *files, "model.gate_columns=[usr]"]) == 2
    )
    message = capsys.readouterr().err
    assert "model.gate_columns has 'usr', which is no sparse feature" in message
    assert "from 0 to 2, or one of city, user, item" in message


def test_a_criteo_preset_takes_the_test_rows_of_a_folder(tmp_path):
    (tmp_path / "x4").mkdir()
    for name, rows in {"train": 600, "valid": 70, "test": 80}.items():
        text = logs.as_text([logs.header(), *logs.raw_rows(rows, seed=rows)], ",")
        (tmp_path / "x4" / f"{name}.csv").write_text(text)
    metrics = run(tmp_path / "run", "criteo_x4/lr", f"data.train={tmp_path}/x4")
    assert [metrics[part]["rows"] for part in ("train", "eval", "test")] == [3 * 600, 70, 80]


def test_a_criteo_preset_splits_kaggles_file_as_bars_does(tmp_path):
    path = logs.write_tsv(tmp_path / "train.txt", logs.raw_rows(1000))
    metrics = run(tmp_path / "run", "criteo_x4/fm", f"data.train={path}", "data.split=bars")
    assert [metrics[part]["rows"] for part in ("eval", "test")] == pytest.approx([100, 100], abs=1)
    assert (
        sum(
            name.startswith("embeddings.") and ":" not in name
            for name in saved_tensors(tmp_path / "run")
        )
        == 39
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.name": "fcn", "model.embedding_dim": 5}, "embedding_dim is 5; expected even"),
        (
            {"model.name": "finalnet", "model.top_mlp": [7, 4]},
            r"top_mlp is \[7, 4\]; expected even",
        ),
        ({"model.name": "autoint", "model.attention_heads": 3}, "attention_heads=3 divides"),
        ({"model.name": "finalmlp", "model.gate_columns": [26]}, "has 26, which is no sparse"),
        ({"model.name": "xdeepfm", "model.embedding_dim": [4] * 26}, "must be equally wide"),
    ],
)
def test_a_models_mistaken_settings_are_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        job_of(settings)


def test_the_script_refuses_other_files_and_marks_a_miss(tmp_path, monkeypatch, capsys):
    (tmp_path / "train.csv").write_text("label,user\n")
    monkeypatch.setattr("sys.argv", ["", str(tmp_path)])
    with pytest.raises(SystemExit, match="2"):
        frappe.main()
    assert "train.csv is missing, or is not BARS's" in capsys.readouterr().err
    near, far = (0.9360, 0.3100), (0.9360, 0.3300)
    assert (
        frappe.table_row("lr", [near]) == "| `lr` | 1 | 0.9360 | 0.9356 | 0.3100 | 0.3076 | yes |"
    )
    assert frappe.table_row("lr", [near, far]).endswith("| 0.3200 | 0.3076 | no |")
