"""`python train.py` as people run it, with the Ray that it starts."""

import ipaddress
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from ranking import cli
from tests.support import logs
from tests.support.nodes import wait_until
from tests.support.paths import ROOT

TRAIN = ROOT / "train.py"
ENDLESS = [
    "data.max_rows=1e9",
    "data.max_eval_rows=9",
    "features.vocab_sizes=200",
    "features.multi_hot_sizes=1",
    "trainer.global_batch_size=64",
]

# Loaded by every Python process of the run: notes, and prevents, any contact with another host.
GUARD = """
import os, sys

def guard(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in (None, "", "127.0.0.1", "::1", "localhost"):
        with open(os.environ["CONTACTS"], "a") as contacts:
            print(host, file=contacts)
        raise OSError("no network in this test")

sys.addaudithook(guard)
"""
USER_CODE = """
import os, sys

def look_around(batch):
    assert "tensorflow" not in sys.modules
    open(os.path.expanduser("~/seen-by-a-worker"), "w").close()
    return {}
"""


class Run:
    def __init__(self, folder, *overrides):
        self.folder, self.processes, self.listeners = folder, set(), set()
        (folder / "home").mkdir(exist_ok=True)
        (folder / "sitecustomize.py").write_text(GUARD)
        (folder / "user_code.py").write_text(USER_CODE)
        path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
        variables = {"HOME": folder / "home", "PYTHONPATH": path, "CONTACTS": folder / "contacts"}
        environment = {key: value for key, value in os.environ.items() if "RAY_" not in key}
        self.process = subprocess.Popen(
            [sys.executable, TRAIN, "run_dir=run", *overrides],
            cwd=folder,
            env=environment | {key: str(value) for key, value in variables.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def watch(self, until=lambda: False):
        deadline, driver = time.monotonic() + 600, psutil.Process(self.process.pid)
        while self.process.poll() is None and not until():
            assert time.monotonic() < deadline
            with suppress(psutil.Error):
                self.processes.update([driver, *driver.children(recursive=True)])
            ours = {process.pid for process in self.processes}
            self.listeners.update(
                socket.laddr.ip
                for socket in psutil.net_connections("tcp")
                if socket.pid in ours and socket.status == psutil.CONN_LISTEN
            )
            time.sleep(0.5)

    def finish(self):
        self.watch()
        assert not self.alive()
        assert not (self.folder / "contacts").exists(), (self.folder / "contacts").read_text()
        return self.process.communicate()

    def alive(self):
        running = []
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    running.append(process)
        return running


@pytest.fixture
def start(tmp_path):
    runs = []
    yield lambda *overrides: runs.append(Run(tmp_path, *overrides)) or runs[-1]
    for run in runs:
        for process in run.alive():
            process.kill()


@pytest.mark.processes
def test_a_run_is_quiet_private_and_leaves_nothing_behind(tmp_path, start):
    logs.write_tsv(tmp_path / "log.tsv", logs.raw_rows(5000))
    run = start(
        "data=tsv",
        "data.train=log.tsv",
        "data.collate_fn=user_code.look_around",
        "cluster.num_workers=2",
    )
    output, errors = run.finish()
    assert (run.process.returncode, errors) == (0, "")
    assert "rows/s  loss" in output
    assert "pid=" not in output
    assert "pid=" in (tmp_path / "run" / "run.log").read_text()
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["eval"]["auc"] > 0.65
    addresses = [ipaddress.ip_address(host.removeprefix("::ffff:")) for host in run.listeners]
    assert {address.is_loopback for address in addresses} == {True}
    assert len(run.processes) > 5
    assert os.listdir(tmp_path / "home") == ["seen-by-a-worker"]


@pytest.mark.processes
def test_ctrl_c_saves_and_ends_everything(tmp_path, start, monkeypatch):
    monkeypatch.setenv("PYTHONNOUSERSITE", "1")  # with which Ray starts its workers another way
    run, history = start(*ENDLESS), tmp_path / "run/history.jsonl"
    run.watch(until=lambda: history.exists() and history.stat().st_size)
    os.killpg(run.process.pid, signal.SIGINT)
    _, errors = run.finish()
    assert run.process.returncode == 130
    assert errors.startswith("error: stopped and saved at step")
    assert len(list(tmp_path.glob("run/checkpoints/*/manifest.json"))) == 1


@pytest.mark.processes
def test_a_killed_driver_leaves_nothing_running_and_can_be_resumed(tmp_path, start, capsys):
    run = start(*ENDLESS, "trainer.checkpoint_every=20")
    run.watch(until=lambda: any(tmp_path.glob("run/checkpoints/*/manifest.json")))
    run.process.kill()
    wait_until(lambda: not run.alive(), 30, explain=run.alive)
    run.finish()
    saved = max(tmp_path.glob("run/checkpoints/*/manifest.json"))
    step = json.loads(saved.read_text())["step"]
    overrides = [*ENDLESS, "resume=true", f"trainer.max_steps={step + 10}", "cluster.num_workers=0"]
    assert cli.main(["train", f"run_dir={tmp_path / 'run'}", *overrides]) == 0
    assert f"Resuming from step {step:,}" in capsys.readouterr().out
    assert json.loads((tmp_path / "run/metrics.json").read_text())["train"]["steps"] == step + 10


@pytest.mark.parametrize("moment", ["raylet", "ray::TrainContr"])
@pytest.mark.processes
def test_ctrl_c_while_starting_ends_everything(start, moment):
    def has_come():
        with suppress(psutil.Error):
            return any(process.name().startswith(moment) for process in run.alive())

    run = start()
    run.watch(until=has_come)
    os.killpg(run.process.pid, signal.SIGINT)
    assert run.finish()[1] == "error: interrupted.\n"
    assert run.process.returncode == 130


def test_only_a_holder_of_its_token_may_use_it(ray_cluster):
    """Ray asks for one by default since 2.59. Loopback alone keeps out no user of the machine."""
    from ray._private.authentication.authentication_utils import is_token_auth_enabled

    assert is_token_auth_enabled()
