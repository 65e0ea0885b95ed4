import json
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from ranking import cli
from ranking.cluster import shared_ray
from ranking.core.errors import StoppedError
from ranking.core.system.machine import usable_cores
from tests.support.runs import config_of
from tests.support.tiny import TINY

WORDS = [f"{key}={value}".replace(" ", "") for key, value in TINY.items()]
OPTUNA = "hydra/sweeper=optuna hydra.sweeper.n_trials=3 hydra.sweeper.sampler.seed=0"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sweep(words):
    return cli.main(["train", *WORDS, "--multirun", "cluster.num_workers=0", *words.split()])


def read(path):
    return yaml.safe_load(Path(path).read_text())


@pytest.mark.parametrize(
    ("words", "place"), [("", "runs/*-sweep"), ("run_dir=a", "a"), ("hydra.sweep.dir=b", "b")]
)
def test_each_job_has_its_own_folder(words, place):
    assert sweep(f"seed=5,6 {words}") == 0
    (folder,) = Path().glob(place)
    assert len(list(Path().iterdir())) == 1
    assert [read(folder / job / "config.yaml")["seed"] for job in "01"] == [5, 6]
    aucs = [read(folder / job / "metrics.json")["eval"]["auc"] for job in "01"]
    assert [job["auc"] for job in read(folder / "sweep.json")] == aucs


def test_a_sweep_is_not_overwritten_and_can_be_resumed(capsys):
    assert sweep("seed=5,6 run_dir=a") == 0
    assert sweep("seed=5,6 run_dir=a") == 2
    assert "already holds a run" in capsys.readouterr().err
    assert sweep("seed=5,6 run_dir=a/0") == 2
    assert "Choose another for the sweep" in capsys.readouterr().err
    assert sweep("seed=5,6 run_dir=a resume=true trainer.epochs=2") == 0
    assert [read(f"a/{job}/metrics.json")["train"]["steps"] for job in "01"] == [32, 32]


def test_a_failing_job_is_named_and_the_others_go_on(capsys):
    assert sweep("run_dir=a optimizer.dense.name=sgd optimizer.dense.learning_rate=1e30,0.1") == 1
    out, err = capsys.readouterr()
    assert err.startswith("error: job 0 failed: the loss is")
    assert len(err.splitlines()) == 3
    assert err.endswith("error: 1 of 2 jobs failed: 0. The reasons are above.\n")
    assert "0 failed optimizer.dense.learning_rate=1e+30" in " ".join(out.split())
    failed, finished = json.loads(Path("a/sweep.json").read_text())
    assert (failed["auc"], finished["error"]) == (None, None)
    assert finished["auc"] == read("a/1/metrics.json")["eval"]["auc"]


def test_a_stop_ends_the_whole_sweep(monkeypatch, capsys):
    def stop(*_):
        raise StoppedError("stopped")

    monkeypatch.setattr("ranking.commands.train._run", stop)
    assert sweep("seed=5,6 run_dir=a") == 130
    assert capsys.readouterr().err.endswith(f"resume=true run_dir={Path('a').resolve()}\n")
    assert not Path("a/1").exists()


@pytest.mark.parametrize(("words", "best"), [("", max), ("hydra.sweeper.direction=minimize", min)])
def test_optuna_maximises_the_auc_unless_told_otherwise(words, best):
    space = "optimizer.dense.learning_rate=tag(log,interval(0.001,0.1))"
    assert sweep(f"{OPTUNA} run_dir=a {space} {words}") == 0
    aucs = [read(f"a/{job}/metrics.json")["eval"]["auc"] for job in range(3)]
    rate = read(f"a/{aucs.index(best(aucs))}/config.yaml")["optimizer"]["dense"]["learning_rate"]
    found = read("a/optimization_results.yaml")
    assert len(set(aucs)) == 3
    assert found["best_value"] == best(aucs)
    assert found["best_params"] == {"optimizer.dense.learning_rate": rate}


def test_optuna_outlives_a_failing_trial():
    assert sweep(f"{OPTUNA} run_dir=a trainer.epochs=0,1") == 2
    assert read("a/optimization_results.yaml")["best_params"] == {"trainer.epochs": 1}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"{OPTUNA} trainer.epochs=0,-1", "3 of 3 jobs failed"),
        (f"{OPTUNA} seed=1,2 data.eval_fraction=0", "the sweeper needs an AUC"),
        ("seed=interval(1,9)", "an interval needs"),
        ("model=dlrm,dcn", "model is 'dcn'; expected one of"),
        ("seed=1,2 resume=true", "resume=true needs run_dir"),
        ("seed=1,2 --config-dir nowhere", "nowhere' not found"),
    ],
)
def test_a_mistake_exits_2(capsys, words, message):
    assert sweep(words) == 2
    assert message in capsys.readouterr().err


def test_a_users_preset_builds_on_ours_and_may_hold_the_sweep():
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/both.yaml").write_text(
        "# @package _global_\ndefaults:\n  - smoke\n  - override /model: dlrm\n"
        "hydra:\n  mode: MULTIRUN\n  sweeper:\n    params:\n      seed: 3,4\n"
    )
    words = "experiment=both --config-dir mine cluster.num_workers=0 run_dir=a trainer.max_steps=1"
    assert cli.main(["train", *words.split()]) == 0
    config = read("a/1/config.yaml")
    assert (config["seed"], config["model"]["name"], config["data"]["max_rows"]) == (
        4,
        "dlrm",
        8192,
    )


def test_ray_starts_again_only_for_more_workers_than_it_has_room_for(monkeypatch):
    """The wheel's check counts the starts of a real one."""
    events, many = [], usable_cores() + 1

    @contextmanager
    def connected(cluster, *users_code):
        events.append(cluster.num_workers)
        yield
        events.append("stop")

    monkeypatch.setattr(shared_ray, "connected", connected)
    ray = shared_ray.SharedRay()
    for workers in (1, usable_cores(), many, 1):
        with ray.connected(config_of({"cluster.num_workers": workers}), print):
            pass
    ray.close()
    assert events == [1, "stop", many, "stop"]


@pytest.mark.parametrize(
    "command", ["train", "inspect", "prepare", "plan", "evaluate", "predict", "export", "compare"]
)
def test_every_command_has_a_short_help_of_its_own(capsys, command):
    assert cli.main(["--help"]) == 0
    assert f"\n  {command} " in capsys.readouterr().out
    assert cli.main([command, "--help"]) == 0
    text = capsys.readouterr().out
    assert (f"ranking {command} " in text or f"python {command}.py" in text) and text.count(
        "\n"
    ) < 30
