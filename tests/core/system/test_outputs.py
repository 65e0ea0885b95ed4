"""Nothing is overwritten or deleted that we did not write, and a refusal changes nothing."""

import itertools
import json
import os
import shutil
from pathlib import Path

import pytest

from ranking import ConfigError, DataError, cli
from ranking.cli.commands import COMMANDS
from ranking.core.system.storage import Location
from tests.support import logs, runs
from tests.support.scoring import raw, trained

SIZES = ["features.num_dense=3", "features.num_sparse=4"]
WRITERS = {
    "evaluate": ["evaluate", "model_dir=run", "input=new.csv", "output={}"],
    "predict": ["predict", "model_dir=run", "input=new.csv", "output={}"],
    "inspect": ["inspect", "input=new.csv", *SIZES, "output={}"],
    "schema": ["inspect", "input=new.csv", *SIZES, "schema_output={}"],
    "plan": ["plan", "data=tsv", "data.train=new.csv", *SIZES, "output={}"],
    "compare": ["compare", "run", "run", "output={}"],
}


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    logs.write_tsv(folder / "new.csv", raw(100, seed=1))
    data = logs.write_tsv(folder / "train.csv", raw(600))
    trained(folder / "run", data)
    words = [f"input={data}", f"output={folder}/shards", "cluster.num_workers=0"]
    assert cli.main(["prepare", *words, *SIZES]) == 0
    return folder


@pytest.fixture
def home(template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "home"))
    return Path.cwd()


def write(name, target):
    return cli.main([word.format(target) for word in WRITERS[name]])


def compose_once(name, monkeypatch):
    """Hydra takes far longer than a refusal, so later calls reuse its values with a new target."""
    command = WRITERS[name][0]
    if command not in COMMANDS:
        return
    real, values = COMMANDS[command], {}
    with monkeypatch.context() as patch:
        patch.setitem(COMMANDS, command, real._replace(run=values.update))
        assert write(name, "unused") == 0

    def run_without_hydra(command, words):
        key, target = words[-1].split("=")
        real.run(values | {key: target})

    monkeypatch.setattr("ranking.cli.hydra_main.run_with_hydra", run_without_hydra)


@pytest.mark.parametrize("name", WRITERS)
def test_no_output_replaces_a_file_of_the_users(home, name, monkeypatch, capsys):
    Path("link.csv").symlink_to("train.csv")
    Path("input-link.csv").symlink_to("new.csv")
    Path("run-link").symlink_to("run")
    Path("notes.csv").write_text('{"rows": 3, "auc": 0.5}')
    assert write("plan" if name != "plan" else "inspect", "others.csv") == 0
    before = snapshot(home)
    compose_once(name, monkeypatch)
    for target in (
        *("train.csv", "link.csv", "new.csv", "input-link.csv", "notes.csv", "others.csv"),
        *("run/metrics.json", "run-link/checkpoints/new.csv"),
        *("shards/manifest.json", "shards/train/new.csv"),
    ):
        assert write(name, target) == 2, target
        assert target in capsys.readouterr().err
    assert snapshot(home) == before


@pytest.mark.parametrize("name", WRITERS)
def test_an_empty_file_or_an_earlier_output_is_replaced_through_a_link(home, name):
    Path("out.csv").touch()
    Path("link.csv").symlink_to("out.csv")
    assert write(name, "out.csv") == write(name, "link.csv") == write(name, "run/out.csv") == 0
    assert Path("link.csv").is_symlink()
    assert Path("out.csv").read_bytes() == Path("run/out.csv").read_bytes() != b""


@pytest.mark.parametrize("value", ["high", "0.12345678912345", "0.50"])
def test_predictions_of_another_tool_are_the_users(home, value):
    Path("theirs.csv").write_text(f"id,probability\n1,{value}\n2,{value}\n")
    assert write("predict", "theirs.csv") == 2


def test_an_edited_schema_is_the_users(home):
    assert write("schema", "schema.pbtxt") == 0
    Path("schema.pbtxt").write_text(Path("schema.pbtxt").read_text().replace("FLOAT", "INT"))
    assert write("schema", "schema.pbtxt") == 2


def test_no_folder_is_written_into_a_run_or_prepared_data(home):
    before = snapshot(home)
    for target in ("run/checkpoints/new", "shards/train/new"):
        assert cli.main(["export", "model_dir=run", "format=torch", f"output={target}"]) == 2
        assert cli.main(["prepare", "input=new.csv", *SIZES, f"output={target}"]) == 2
        assert cli.main(["train", f"run_dir={target}", "cluster.num_workers=0"]) == 2
    assert snapshot(home) == before


@pytest.mark.parametrize("resume", [False, True])
def test_another_tools_folder_is_left_alone(home, resume):
    Path("theirs/checkpoints/step-100").mkdir(parents=True)
    Path("theirs/checkpoints/step-100/model.pt").write_text("weights")
    Path("theirs/config.yaml").write_text("seed: 1\nmodel: {name: dlrm}\ndata: {}")
    before = snapshot(home)
    with pytest.raises(ConfigError, match="holds other files"):
        trained("theirs", "train.csv", {"resume": resume})
    assert snapshot(home) == before


def test_the_users_files_within_a_run_outlast_its_checkpoints(home):
    theirs = [
        Path("run/checkpoints/step-000000006/notes.txt"),
        Path("run/checkpoints/step-100/model.pt"),
        Path("run/tensorboard/events.out.tfevents.1700000000.host.1.0"),
    ]
    for file in theirs:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    more = {"trainer.epochs": 1, "trainer.max_steps": 9, "trainer.keep_checkpoints": 1}
    trained("run", "train.csv", more | {"resume": True, "data.max_eval_rows": 30})
    assert [file.read_text() for file in theirs] == ["mine"] * 3
    assert os.listdir(theirs[0].parent) == ["notes.txt"]


def test_a_sweep_keeps_a_file_that_has_its_summarys_name(home):
    Path("sweep").mkdir()
    Path("sweep/sweep.json").write_text('{"method": "bayes"}')
    before = snapshot(home)
    assert cli.main(["train", "-m", "seed=0,1", "run_dir=sweep", "cluster.num_workers=0"]) == 2
    assert snapshot(home) == before


@pytest.mark.parametrize("framework", ["torch", "keras"])
def test_a_resume_that_is_refused_changes_nothing(home, framework):
    (part,) = home.glob("run/checkpoints/*/part-*")
    part.write_bytes(part.read_bytes()[:100])
    Path("run/.lock").unlink()
    before = snapshot(home)
    with pytest.raises(DataError, match="checksum"):
        trained(
            "run", "train.csv", {"resume": True, "trainer.max_steps": 9, "framework": framework}
        )
    assert snapshot(home) == before


def test_a_resume_writes_a_damaged_config_anew(home):
    Path("run/config.yaml").write_text("framework: [")
    trained("run", "train.csv", {"resume": True})
    assert write("compare", "out.json") == 0


def test_a_new_run_that_is_refused_leaves_no_folder(home):
    before = snapshot(home)
    with pytest.raises(ConfigError, match="collate_fn returned"):
        trained("new/run", "train.csv", {"data.collate_fn": "builtins.len"})
    assert snapshot(home) == before


def test_a_kill_at_any_moment_leaves_a_folder_that_resumes(home, monkeypatch):
    """A copy of the folder, before each change to it, is what a kill there would leave."""
    moments, settings = itertools.count(), {"trainer.checkpoint_every": 3, "trainer.eval_every": 3}
    settings |= {"trainer.keep_checkpoints": 1, "trainer.log_every": 1}

    def copying(change):
        def changed(location, *arguments):
            if location.path.startswith(str(home / "whole")) and location.exists():
                shutil.copytree(home / "whole", home / f"killed-{next(moments)}")
            return change(location, *arguments)

        return changed

    with monkeypatch.context() as patch:
        patch.setattr(Location, "move_to", copying(Location.move_to))
        patch.setattr(Location, "delete", copying(Location.delete))
        trained("whole", "train.csv", settings)
    killed = list(home.glob("killed-*"))
    assert len(killed) > 10
    expected = json.loads(Path("whole/metrics.json").read_text())["eval"]
    for folder in killed:
        trained(folder, "train.csv", settings | {"resume": True})
        runs.assert_same_weights(folder, "whole")
        assert json.loads((folder / "metrics.json").read_text())["eval"] == expected
        assert [line["step"] for line in runs.history(folder, "train")] == [1, 2, 3, 4, 5, 6]
