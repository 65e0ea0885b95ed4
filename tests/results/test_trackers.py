"""With a real MLflow store on disk, W&B's offline mode, and servers on loopback."""

import io
import json
import os
import queue
import signal
import socket
import struct
import sys
import time
import uuid
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from ranking import cli
from ranking.core.errors import ConfigError, StoppedError
from ranking.core.redaction import without_credentials
from ranking.core.system.storage import Location
from ranking.results.trackers import sender, tracking
from ranking.results.trackers.updates import Opening, Point
from ranking.training.events import Trained
from ranking.training.monitor import Monitor
from tests.support import logs
from tests.support.runs import SMALL_MODEL, history, train
from tests.support.tiny import TINY

BOTH = {"trackers": ["mlflow", "wandb"]}
SECRET = "hunter22"
API_KEY = SECRET * 5


@pytest.fixture(autouse=True)
def off_the_network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("MLFLOW_", "WANDB_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    variables = {
        "HOME": tmp_path,
        "XDG_CACHE_HOME": tmp_path / "cache",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_TOKEN": f"{SECRET}-token",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_MODE": "offline",
        "WANDB_API_KEY": API_KEY,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))


@contextmanager
def after_step(step, action):
    report = Monitor.report

    def report_then_act(self, event):
        report(self, event)
        if isinstance(event, Trained) and event.step == step:
            action()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Monitor, "report", report_then_act)
        yield


def wandb_records(folder):
    """W&B reads its log only to upload it: these are its messages, in LevelDB's blocks."""
    from wandb.proto.wandb_internal_pb2 import Record

    (file,) = folder.glob("*.wandb")
    content, at, message = file.read_bytes(), 7, b""
    while at < len(content):
        if (left := -at % 32768) < 7:
            at += left
        _, size, kind = struct.unpack_from("<IHB", content, at)
        message += content[at + 7 : at + 7 + size]
        at += 7 + size
        if kind in (1, 4):  # the whole of it, or its last piece
            yield Record.FromString(message)
            message = b""


def wandb_parts():
    """What each process left, in turn."""

    def values(items):
        return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}

    parts = []
    for folder in sorted(Path("wandb").glob("offline-run-*")):
        found = {}
        for record in wandb_records(folder):
            kind = record.WhichOneof("record_type")
            found.setdefault(kind, []).append(getattr(record, kind))
        parts.append(
            SimpleNamespace(
                folder=folder,
                run=found["run"][0],
                config=values(found["run"][0].config.update),
                rows=[values(row.item) for row in found.get("history", ())],
                summary=values(item for some in found.get("summary", ()) for item in some.update),
                axes={metric.glob_name: metric.step_metric for metric in found["metric"]},
                exit_code=found["exit"][0].exit_code,
            )
        )
    return parts


def warnings_in(capfd):
    out, err = capfd.readouterr()
    assert not err and SECRET not in out
    return [line for line in out.splitlines() if "mlflow" in line or "wandb" in line]


def assert_no_file_has_the_secret():
    files = [file for file in Path().rglob("*") if file.is_file()]
    assert any(file.name == "debug-internal.log" for file in files)
    assert [file for file in files if SECRET.encode() in file.read_bytes()] == []


@pytest.mark.processes
def test_a_run_stays_one_tracked_run_through_a_failure_and_resumes(tmp_path, monkeypatch):
    import mlflow

    rows, local = logs.write_tsv(tmp_path / "rows.tsv", logs.raw_rows(200)), Location.of
    uri = f"store://id:{SECRET}@bucket/rows.tsv?secret_key={SECRET}"
    monkeypatch.setattr(Location, "of", lambda path: local(rows if path == uri else path))
    settings = SMALL_MODEL | {
        **{"data.format": "tsv", "data.train": uri, "data.eval_rows": 40, "resume": True},
        **{"features.vocab_sizes": 50, "trainer.global_batch_size": 10, "trainer.log_every": 2},
        **{"trainer.eval_every": 8, "trainer.checkpoint_every": 8},
    }
    store = f"sqlite:///{tmp_path}/mlflow.db"  # where it is by default
    client = mlflow.MlflowClient(store)
    callers = client.create_run("0").info.run_id
    monkeypatch.setenv("MLFLOW_RUN_ID", callers)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "clicks")
    for name in ("WANDB_RUN_ID", "WANDB_SWEEP_ID", "WANDB_SERVICE"):
        monkeypatch.setenv(name, "callers")

    def tracked():
        experiment = client.get_experiment_by_name("clicks")
        return client.search_runs([experiment.experiment_id]) if experiment else []

    def points(key):
        found = [m for run in tracked() for m in client.get_metric_history(run.info.run_id, key)]
        return sorted((metric.step, metric.value) for metric in found)

    def fail_once_it_shows():
        for _ in range(600):
            if len(points("train/loss")) == 6:
                assert tracked()[0].info.status == "RUNNING"
                raise ZeroDivisionError
            time.sleep(0.2)

    train("run", settings | {"trainer.max_steps": 4})
    with after_step(12, fail_once_it_shows), pytest.raises(ZeroDivisionError):
        train("run", settings | BOTH | {"trainer.max_steps": 14})
    assert [run.info.status for run in tracked()] == ["FAILED"]
    metrics = train("run", settings | BOTH | {"trainer.max_steps": 16})

    losses = [(line["step"], line["loss"]) for line in history("run", "train")]
    report = Path("run/report.html").read_text()
    (run,) = tracked()
    assert (run.info.status, run.info.run_name) == ("FINISHED", "run")
    assert points("train/loss") == losses and len(losses) == 8
    assert set(points("eval/auc")) >= {(e["step"], e["auc"]) for e in history("run", "eval")}
    assert run.data.params["data.train"] == "store://bucket/rows.tsv"
    assert run.data.params["trainer.max_steps"] == "14"
    changed = {key: text for key, text in run.data.tags.items() if key.startswith("resumed.")}
    assert changed == {"resumed.trainer.max_steps": "16"}
    assert {key: run.data.metrics[f"final/eval/{key}"] for key in metrics["eval"]} == metrics[
        "eval"
    ]
    assert run.data.tags["final/ended"] == metrics["ended"]
    assert Path(client.download_artifacts(run.info.run_id, "report.html")).read_text() == report
    untouched = client.get_run(callers)
    assert (untouched.info.status, untouched.data.metrics) == ("RUNNING", {})

    failed, finished = wandb_parts()
    assert failed.run.run_id == finished.run.run_id == Path("run/tracking_id.txt").read_text()[:-1]
    assert (failed.exit_code, finished.exit_code) == (1, 0)
    for part, expected in ((failed, losses[:6]), (finished, losses[4:])):
        assert [(r["step"], r["train/loss"]) for r in part.rows if "train/loss" in r] == expected
    assert finished.axes["*"] == "step"
    assert (finished.config["trainer.max_steps"], finished.run.project) == (16, "criteo-ranking")
    assert finished.summary["final/eval/auc"] == metrics["eval"]["auc"]
    assert (finished.folder / "files/report.html").read_text() == report
    assert_no_file_has_the_secret()


@pytest.mark.processes
def test_each_job_of_a_sweep_and_each_repeat_is_a_run_of_its_own(capfd):
    words = [f"{key}={value}".replace(" ", "") for key, value in TINY.items()]
    sweep = ["--multirun", "cluster.num_workers=0", "seed=5,6", "run_dir=grid"]
    assert cli.main(["train", *words, *sweep, "trackers=[wandb,wandb]"]) == 0
    assert cli.main(["train", "--from", "grid/1", "run_dir=again"]) == 0
    parts = wandb_parts()
    names = {part.run.display_name: part.config["seed"] for part in parts}
    assert names == {"grid/0": 5, "grid/1": 6, "again": 6}
    assert len({part.run.run_id for part in parts}) == len(parts) == 3
    assert "may not get" not in capfd.readouterr().out


@pytest.mark.processes
def test_a_tracker_that_refuses_warns_once_and_the_other_hears_of_a_stop(monkeypatch, capfd):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        uri = f"http://me:{SECRET}@127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        with after_step(8, lambda: signal.raise_signal(signal.SIGINT)), pytest.raises(StoppedError):
            train("run", TINY | BOTH | {"trainer.log_every": 4})
    assert warnings_in(capfd) == [
        "warning: mlflow may not get all of this run: Connection refused."
    ]
    (part,) = wandb_parts()
    assert (part.exit_code, part.rows[-1]["step"]) == (255, 8)
    assert_no_file_has_the_secret()


@pytest.mark.processes
def test_a_run_ends_though_its_trackers_hang(monkeypatch, capfd):
    monkeypatch.setattr(tracking, "_SECONDS_OF_PATIENCE", 0.5)
    monkeypatch.setenv("WANDB_MODE", "online")
    servers, callers = [], []
    for name in ("MLFLOW_TRACKING_URI", "WANDB_BASE_URL"):
        servers.append(server := socket.create_server(("127.0.0.1", 0)))
        server.settimeout(120)
        monkeypatch.setenv(name, f"http://me:{SECRET}@127.0.0.1:{server.getsockname()[1]}")
    with after_step(4, lambda: callers.extend(server.accept()[0] for server in servers)):
        assert train("run", TINY | BOTH | {"trainer.log_every": 4})["train"]["steps"] == 16
    assert warnings_in(capfd) == [
        f"warning: {name} may not get all of this run: it did not answer in time at the end."
        for name in BOTH["trackers"]
    ]
    for caller, server in zip(callers, servers, strict=True):
        with caller, server:
            caller.settimeout(60)
            while caller.recv(1 << 16):  # until it hangs up: no process is left behind
                pass


@pytest.mark.processes
def test_a_server_that_turns_a_login_down_gets_it_into_no_file(monkeypatch, capfd):
    class Refusal(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(401)

        def log_message(self, *words):
            pass

    with HTTPServer(("127.0.0.1", 0), Refusal) as server, ThreadPoolExecutor() as pool:
        pool.submit(server.serve_forever, 0.05)
        monkeypatch.setenv("WANDB_MODE", "online")
        monkeypatch.setenv("WANDB_BASE_URL", f"http://me:{SECRET}@127.0.0.1:{server.server_port}")
        try:
            train("run", TINY | {"trackers": ["wandb"]})
        finally:
            server.shutdown()
    (warning,) = warnings_in(capfd)
    assert "401" in warning
    assert_no_file_has_the_secret()


@pytest.mark.parametrize("name", BOTH["trackers"])
def test_a_missing_library_is_an_error_before_any_work(tmp_path, monkeypatch, name):
    Path(name).mkdir()  # as W&B leaves one
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.delitem(sys.modules, name, raising=False)
    with pytest.raises(ConfigError, match=f"the {name} extra.\nRun `pip install {name}"):
        train("run", {"trackers": [name], "data.format": "tsv", "data.train": "absent.tsv"})
    assert not Path("run").exists()


@pytest.mark.processes
def test_a_run_that_is_refused_leaves_nothing():
    with pytest.raises(ConfigError, match="absent"):
        train("run", TINY | BOTH | {"init_from": "absent"})
    assert not any(map(os.path.exists, ("run", "mlflow.db", "wandb")))


def spooled(*updates):
    return "".join(f"{json.dumps([type(u).__name__, vars(u)])}\n" for u in updates).encode()


def test_a_resume_has_the_last_word_though_the_killed_run_is_still_being_sent():
    opening, calls = spooled(Opening(uuid.uuid4().hex, "name", {})), queue.Queue()
    killed, resumed = (sender.Sender("test", io.BytesIO(opening), io.BytesIO()) for _ in range(2))

    def tracked_run(opening):
        calls.put("opened")
        return SimpleNamespace(end=calls.put)

    resumed.end("finished")
    with ThreadPoolExecutor() as pool:
        pool.submit(killed.send_all, tracked_run)
        assert calls.get(timeout=60) == "opened"
        wait([pool.submit(resumed.send_all, tracked_run)], timeout=0.2)
        killed.end("failed")
    assert list(calls.queue) == ["failed", "opened", "finished"]


def test_a_tracker_that_comes_back_gets_every_point_in_order_and_in_batches(monkeypatch):
    monkeypatch.setattr(sender, "_SECONDS_BETWEEN_BATCHES", 0)
    points = [Point(step, {"train/loss": 1 / step}, 0, False) for step in range(1, 1201)]
    text = spooled(Opening("id", "name", {}), *points)
    spool = Path("spool")
    spool.write_bytes(text[:-9])  # the driver is in the middle of a line
    failures, batches, outcomes, complaints = [OSError(5, "Down")], [], [], io.BytesIO()

    def log(batch):
        if batches and failures:
            raise failures.pop()
        batches.append(batch)
        if batch[-1] == points[-2]:
            with spool.open("ab") as rest:
                rest.write(text[-9:])
            sending.end("stopped")

    with spool.open("rb") as file:
        sending = sender.Sender("test", file, complaints)
        sending.send_all(lambda opening: SimpleNamespace(log=log, end=outcomes.append))
    assert [point for batch in batches for point in batch] == points
    assert max(map(len, batches)) == 500
    assert (outcomes, complaints.getvalue()) == (["stopped"], b"Down")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"no such key: {API_KEY}", "no such key: ***"),
        ("cannot reach db://me:p%40ss/word@host/x", "cannot reach db://host/x"),
        ("the password p@ss/word is wrong", "the password *** is wrong"),
        ("https://a-token@host said 1", "https://***@host said 1"),
        (f"not Basic {b64encode(b'me:other').decode()}!", "not Basic ***!"),
    ],
)
def test_a_warning_quotes_no_credential(text, expected):
    variables = {
        "WANDB_API_KEY": API_KEY,
        "MLFLOW_TRACKING_URI": "db://me:p%40ss/word@host/x",
        "HTTPS_PROXY": "https://a-token@host",
        "TOKENIZERS_PARALLELISM": "1",
    }
    assert without_credentials(text, variables) == expected
