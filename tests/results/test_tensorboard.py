import shutil

import pytest
from pyarrow import fs
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from ranking.core.system.storage import Location
from ranking.results.tensorboard import EventFile
from ranking.training.events import Evaluated, Started
from ranking.training.monitor import Monitor
from tests.support.runs import history, train
from tests.support.tiny import TINY

TAGS = {
    *("train/loss", "train/epoch", "train/examples_per_second", "train/input_wait_share"),
    *("train/embedding_learning_rate", "train/dense_learning_rate"),
    *("eval/auc", "eval/log_loss", "eval/normalized_entropy", "eval/calibration"),
}
SETTINGS = TINY | {"trainer.log_every": 2, "trainer.eval_every": 4, "trainer.checkpoint_every": 8}


def scalars(folder):
    """All that the files hold, read by TensorBoard, which checks each record's CRC."""
    found = {}
    for file in sorted(folder.iterdir()):
        for event in LegacyEventFileLoader(str(file)).Load():
            for value in event.summary.value:
                found.setdefault(value.tag, []).append((event.step, value.simple_value))
    return found


def assert_events_are_the_history(run):
    found = scalars(run / "tensorboard")
    assert found.keys() == TAGS
    for tag, points in found.items():
        kind, name = tag.split("/")
        assert points == [(line["step"], pytest.approx(line[name])) for line in history(run, kind)]


@pytest.mark.parametrize("framework", ["torch", "keras"])
def test_both_frameworks_write_their_history_under_the_same_names(tmp_path, framework):
    train(tmp_path, SETTINGS | {"framework": framework})
    assert_events_are_the_history(tmp_path)


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_resume_repeats_no_step(tmp_path, monkeypatch, is_remote):
    run = run_dir = tmp_path / "run"
    if is_remote:
        store, local = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()), Location.of
        run_dir, remote = "store://run", Location("run", "store", store)
        monkeypatch.setattr(Location, "of", lambda p: remote if p == run_dir else local(p))
    train(run_dir, SETTINGS | {"trainer.max_steps": 13, "trainer.keep_checkpoints": 9})
    for later in sorted(run.glob("checkpoints/step-*")):
        if int(later.name.removeprefix("step-")) > 8:
            shutil.rmtree(later)
    for _ in ("from step 8", "once finished"):
        train(run_dir, SETTINGS | {"resume": True})
        assert [line["step"] for line in history(run, "eval")] == [4, 8, 12, 16]
        assert_events_are_the_history(run)
    assert "<svg" in (run / "report.html").read_text()


def test_new_workers_repeat_no_step(tmp_path, monkeypatch):
    report, since_step_8 = Monitor.report, []

    def report_and_go_back(self, event):
        report(self, event)
        if event.step > 8:
            since_step_8.append(event)
        if isinstance(event, Evaluated) and event.step == 12:
            for again in [Started(8, is_final=False), *since_step_8]:
                report(self, again)

    monkeypatch.setattr(Monitor, "report", report_and_go_back)
    train(tmp_path, SETTINGS)
    assert [line["step"] for line in history(tmp_path, "eval")] == [4, 8, 12, 16]
    assert_events_are_the_history(tmp_path)


def test_a_watching_tensorboard_forgets_lost_steps_and_a_torn_record_is_dropped(tmp_path):
    def log(events, steps, loss):
        for step in steps:
            events.append({"event": "train", "step": step, "loss": loss, "epoch": None})

    log(EventFile(tmp_path, lambda kind, step: True), [1, 200, 2**40, 2**40 + 1], loss=1.0)
    watcher = EventAccumulator(str(tmp_path)).Reload()
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-3])
    log(EventFile(tmp_path, lambda kind, step: step != 2**40), [300], loss=2.0)
    expected = [(1, 1.0), (200, 1.0), (300, 2.0)]
    assert scalars(tmp_path) == {"train/loss": expected}
    assert [(s.step, s.value) for s in watcher.Reload().Scalars("train/loss")] == expected
