"""Saves beside training: what they hold, when they are made, and how they fail."""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
import zlib
from dataclasses import replace

import numpy as np
import pytest

from ranking import RankingError
from ranking.core.checkpoint import files, state
from ranking.core.system.storage import Location
from ranking.training import save_cost
from ranking.training.events import Saved, Trained
from ranking.training.memory import GIB
from ranking.training.monitor import Monitor
from tests.support.paths import ROOT
from tests.support.runs import assert_same_weights, history, job_of, saved_tensors, train
from tests.support.tiny import TINY

both_frameworks = pytest.mark.parametrize("framework", ["torch", "keras"])
SETTINGS = TINY | {
    "features.num_sparse": 3,
    "features.vocab_sizes": 5000,
    "trainer.log_every": 1,
    "trainer.checkpoint_every": 6,
    "trainer.keep_checkpoints": 99,
}


class Driver:
    """Notes what a run reports, and calls `on[kind, step]` when that comes."""

    def __init__(self, monkeypatch):
        self.seen, self.on, report = [], {}, Monitor.report

        def noted(monitor, event):
            report(monitor, event)
            if isinstance(event, Trained | Saved):
                self.seen.append((type(event), event.step))
                self.on.get(self.seen[-1], lambda: None)()

        monkeypatch.setattr(Monitor, "report", noted)


@pytest.fixture
def driver(monkeypatch):
    return Driver(monkeypatch)


@pytest.fixture
def slow_disk(monkeypatch):
    """Step 6 is saved in many files, none of which is written until this event is set."""
    goes_on, write = threading.Event(), Location.write_bytes

    def write_when_told(file, content):
        assert "slow/checkpoints/step-000000006" not in file.path or goes_on.wait(60)
        write(file, content)

    monkeypatch.setattr(Location, "write_bytes", write_when_told)
    monkeypatch.setattr(state, "PIECE_BYTES", 20_000)
    monkeypatch.setattr(files, "PIECE_BYTES", 20_000)
    return goes_on


def saved_steps(run_dir):
    return files.Checkpoints(Location.of(run_dir / "checkpoints")).steps()


def manifest(run_dir, step):
    return json.loads((run_dir / f"checkpoints/step-{step:09d}/manifest.json").read_text())


def lines(run_dir):
    losses = [(line["step"], line["loss"]) for line in history(run_dir, "train")]
    return losses, [(line["step"], line["auc"]) for line in history(run_dir, "eval")]


@both_frameworks
def test_steps_go_on_beside_a_save_which_equals_one_that_blocks(
    tmp_path, framework, driver, slow_disk
):
    settings = SETTINGS | {"framework": framework, "trainer.eval_every": 11}
    slow, tight = tmp_path / "slow", tmp_path / "tight"
    train(tight, settings | {"cluster.worker_memory_gib": 0.05})
    assert driver.seen[5:8] == [(Trained, 6), (Saved, 6), (Trained, 7)]

    driver.seen, driver.on[Trained, 11] = [], slow_disk.set
    train(slow, settings)
    assert driver.seen[:11] == [(Trained, step) for step in range(1, 12)]
    assert [step for kind, step in driver.seen if kind is Saved] == [6, 11, 12, 16]
    assert lines(slow) == lines(tight)
    for step in saved_steps(tight):
        np.testing.assert_equal(saved_tensors(slow, step), saved_tensors(tight, step))
    assert manifest(slow, 6)["timing"]["rows"] == 3 * 64
    for entry in manifest(slow, 6)["files"]:
        content = (slow / "checkpoints/step-000000006" / entry["name"]).read_bytes()
        assert zlib.crc32(content) == entry["crc32"]


@both_frameworks
def test_a_write_that_fails_near_the_end_fails_the_run(tmp_path, framework, driver):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    settings = SETTINGS | {"framework": framework, "trainer.max_steps": 13}
    driver.on[Saved, 6] = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
    try:
        with pytest.raises(RankingError, match=r"step 12 .*too large.\nThe checkpoint of step 6"):
            train(tmp_path, settings)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir(tmp_path / "checkpoints") == ["step-000000006"]
    assert (Saved, 12) not in driver.seen
    assert not (tmp_path / "metrics.json").exists()


@pytest.mark.parametrize(("error", "kept"), [(ValueError, [6]), (KeyboardInterrupt, [])])
def test_an_error_lets_a_save_finish_and_an_interrupt_does_not(
    tmp_path, driver, slow_disk, error, kept
):
    def fail():
        slow_disk.set()
        raise error

    driver.on[Trained, 8] = fail
    with pytest.raises(error):
        train(tmp_path / "slow", SETTINGS)
    assert saved_steps(tmp_path / "slow") == kept
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("save")]


KILLED_WHILE_SAVING = """
import os, signal, sys
from ranking.core.system.storage import Location
from tests.training.test_saving import SETTINGS, train

def die_or_move(draft, file, move=Location.move_to):
    if "step-000000012/part" in file.path:
        os.kill(os.getpid(), signal.SIGKILL)
    move(draft, file)

Location.move_to = die_or_move
train(sys.argv[1], SETTINGS | {"trainer.keep_checkpoints": 1})
"""


@pytest.mark.processes
def test_a_kill_during_a_save_leaves_the_one_before(tmp_path):
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    process = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, killed], cwd=ROOT)
    assert (process.returncode, saved_steps(killed)) == (-signal.SIGKILL, [6])
    train(whole, SETTINGS)
    train(killed, SETTINGS | {"resume": True})
    assert_same_weights(whole, killed)
    assert lines(whole) == lines(killed)
    assert not list(killed.rglob("*.draft"))


def test_costly_saves_are_left_out_unless_the_result_needs_them(tmp_path, monkeypatch):
    settings = SETTINGS | {"data.max_rows": 600, "data.eval_rows": 2000, "trainer.epochs": 8}
    settings |= {"trainer.checkpoint_every": "auto", "trainer.eval_every": 5}
    needing = {"patient": {"trainer.patience": 3}, "tested": {"data.test_fraction": 0.2}}
    variants = {"plain": {}, **needing}
    cheap = {name: train(tmp_path / name, settings | variants[name]) for name in variants}
    monkeypatch.setattr(save_cost, "_SMALL_BYTES", 0)
    monkeypatch.setattr(save_cost, "_MOST_SHARE", 1e-12)
    for name, expected in cheap.items():
        metrics = train(costly := tmp_path / "costly" / name, settings | variants[name])
        best, last = expected["best_step"], expected["train"]["steps"]
        assert best in saved_steps(tmp_path / name)[:-1]
        assert saved_steps(costly) == (saved_steps(tmp_path / name) if name in needing else [last])
        assert lines(costly) == lines(tmp_path / name)
        assert (metrics["eval"], metrics["test"]) == (expected["eval"], expected["test"])
        assert_same_weights(costly, tmp_path / name)


@pytest.mark.parametrize(
    ("size", "cost", "unsaved", "is_writing", "expected"),
    [
        (GIB // 8, 0.5, 0, True, True),
        (GIB // 8, 30, 600, False, False),
        (24 * GIB, 10, 231, False, False),
        (24 * GIB, 10, 501, False, True),
        (24 * GIB, 10, 501, True, False),
        (195 * GIB, 600, 3601, False, True),
    ],
)
def test_what_a_save_is_worth(size, cost, unsaved, is_writing, expected):
    assert save_cost.is_worth_saving(size, cost, unsaved, is_writing) == expected


@pytest.mark.parametrize(
    ("steps", "eval_every", "expected"),
    [(64_014, 3201, 3201), (64_014, 0, 3200), (64_014, 16_004, 3200), (3000, 30, 1000)],
)
def test_an_automatic_save_waits_for_an_evaluation_that_is_near(steps, eval_every, expected):
    job = job_of(TINY | {"trainer.eval_every": eval_every})
    assert replace(job, total_steps=steps).save_every == expected
