"""Workers that die, and clusters that have no room, on one machine."""

import os
import re
import signal
import socket
import sys
import threading
import time
import traceback
from dataclasses import dataclass, replace
from pathlib import Path
from socketserver import BaseRequestHandler, TCPServer

import pytest
import ray
from ray.exceptions import RayTaskError
from ray.util.placement_group import placement_group, remove_placement_group

from ranking import ConfigError, DataError, DivergedError, RankingError
from ranking.cluster.faults import is_loss
from ranking.commands import train as train_command
from ranking.data.rows import Grain
from ranking.training.monitor import Monitor
from tests.support.runs import SMALL_MODEL, assert_same_weights, history, train

SETTINGS = SMALL_MODEL | {
    "features.num_sparse": 3,
    "features.multi_hot_sizes": 2,
    "features.vocab_sizes": 500,
    "data.max_rows": 2000,
    "data.max_eval_rows": 100,
    "trainer.global_batch_size": 64,
    "trainer.log_every": 1,
    "trainer.eval_every": 0,
    "trainer.checkpoint_every": 5,
}


@dataclass
class DyingOnce:
    """As `collate_fn`, kills its worker in mid-epoch; around a source, kills its reader."""

    mark: Path
    source: object = None
    rows: int = 0
    batches: int = 0
    grain = Grain()

    def __call__(self, batch):
        self.batches += 1
        if self.batches > 20 and ray.train.get_context().get_world_rank() == 1:
            self._die()
        return {}

    def read(self, start, stop):
        if ray.get_runtime_context().get_actor_id() is None:
            self._die()
        return self.source.read(start, stop)

    def _die(self):
        if not self.mark.exists():
            self.mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)


def die(job, worker, reporter):
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.usefixtures("ray_cluster")
def test_a_killed_worker_and_reader_are_replaced(tmp_path, monkeypatch, capsys):
    plan_job = train_command.plan_job
    train(tmp_path / "unbroken", SETTINGS)

    def with_deaths(*arguments):
        job = plan_job(*arguments)
        source = DyingOnce(tmp_path / "reader", job.train.source, job.train.source.rows)
        worker = DyingOnce(tmp_path / "worker")
        return replace(job, train=replace(job.train, source=source), preprocess=worker)

    monkeypatch.setattr(train_command, "plan_job", with_deaths)
    metrics = train(tmp_path / "broken", SETTINGS | {"cluster.num_workers": 2})
    assert (tmp_path / "reader").exists()
    output = capsys.readouterr().out
    assert "warning: worker" in output
    assert re.search("New workers go on from step [1-9]", output)
    assert_same_weights(tmp_path / "unbroken", tmp_path / "broken", tolerance=1e-4)
    steps = [line["step"] for line in history(tmp_path / "broken", "train")]
    assert steps == list(range(1, metrics["train"]["steps"] + 1))


@pytest.mark.usefixtures("ray_cluster")
def test_losses_are_limited_and_no_second_thread_waits_inside_ray(tmp_path, monkeypatch):
    """Such a thread would crash the process now and then, when Ctrl-C shuts Ray down under it."""
    fitting = set()

    def note_threads(monitor):
        for thread, frame in sys._current_frames().items():
            if any(call.name == "fit" for call in traceback.extract_stack(frame)):
                fitting.add(thread)
        return False

    monkeypatch.setattr(Monitor, "stop_requested", note_threads)
    monkeypatch.setattr("ranking.cluster.workload.run_worker", die)
    with pytest.raises(RankingError, match=r"more often than cluster\.max_failures=0"):
        train(tmp_path, SETTINGS | {"cluster.num_workers": 1, "cluster.max_failures": 0})
    assert fitting == {threading.get_ident()}


@pytest.mark.usefixtures("ray_cluster")
def test_a_busy_cluster_is_awaited_with_a_reason_and_a_limit(tmp_path, capsys):
    cpus = ray.cluster_resources()["CPU"]
    others = placement_group([{"CPU": cpus - 1}])
    assert others.wait(60)
    try:
        with pytest.raises(RankingError, match=r"wait_seconds=7: 2 CPUs needed, 1 free of"):
            train(tmp_path, SETTINGS | {"cluster.num_workers": 2, "cluster.wait_seconds": 7})
    finally:
        remove_placement_group(others)
    assert "Waiting up to" in capsys.readouterr().out


@pytest.mark.usefixtures("ray_cluster")
def test_gpus_that_the_cluster_lacks_are_refused_and_the_folder_stays_free(tmp_path):
    gpus = int(ray.cluster_resources().get("GPU", 0))
    with pytest.raises(ConfigError, match=f"GPUs?, and the cluster has at most {gpus}"):
        train(tmp_path, SETTINGS | {"cluster.num_workers": gpus + 1, "cluster.use_gpu": True})
    assert train(tmp_path, SETTINGS | {"trainer.max_steps": 1})["train"]["steps"] == 1


class RefusingWebServer(BaseRequestHandler):
    def handle(self):
        self.request.recv(100)
        self.request.sendall(b"HTTP/1.0 400 Bad Request\r\n\r\n")


def test_an_address_without_ray_fails_at_once(tmp_path):
    web = TCPServer(("127.0.0.1", 0), RefusingWebServer)
    threading.Thread(target=web.handle_request, daemon=True).start()
    with web, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        causes = {
            f"127.0.0.1:{closed.getsockname()[1]}": "no Ray answers",
            f"127.0.0.1:{web.server_address[1]}": "dashboard",
            f"http://127.0.0.1:{web.server_address[1]}": "expected HOST:PORT",
        }
        began = time.monotonic()
        for address, cause in causes.items():
            with pytest.raises(ConfigError, match=f"^cluster.address: cannot join .*{cause}"):
                train(tmp_path / "run", {"cluster.num_workers": 1, "cluster.address": address})
    assert time.monotonic() - began < 15
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("error", "is_mended_by_a_restart"),
    [
        (ray.exceptions.NodeDiedError("gone"), True),
        (RuntimeError("[../gloo/transport/tcp/pair.cc:534] Connection closed by peer"), True),
        (ValueError("row 127 is unwelcome"), False),
        (DivergedError("the loss is nan at step 1"), False),
        (RayTaskError("read", "", DataError("cannot read a.tsv")).as_instanceof_cause(), False),
    ],
)
def test_only_a_lost_process_or_link_is_worth_a_restart(error, is_mended_by_a_restart):
    assert is_loss(error) == is_mended_by_a_restart
