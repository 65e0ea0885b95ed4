"""A real kill, and then a real failure to write, each in the middle of a save beside training."""

import os
import resource
import signal
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from ranking import RankingError
from ranking.commands import train as train_command
from ranking.core.system.storage import Location
from ranking.training import saver
from tests.cluster.test_faults import SETTINGS
from tests.support.runs import assert_same_weights, train

_write = Location.write_bytes


@dataclass
class FaultyDisk:
    """As `collate_fn`, it reaches every worker."""

    mark: Path

    def __call__(self, batch):
        Location.write_bytes = lambda file, content: self._write(file, content)
        saver._TINY_BYTES = 0
        return {}

    def _write(self, file, content):
        if "step-000000020/part" in file.path:
            resource.setrlimit(resource.RLIMIT_FSIZE, (len(content) // 2, resource.RLIM_INFINITY))
        try:
            _write(file, content)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        if "step-000000010/part-000" in file.path and not self.mark.exists():
            self.mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.skipif(not os.getenv("SLOW_FAULTS"), reason="takes minutes; set SLOW_FAULTS=1")
@pytest.mark.parametrize("framework", ["keras", "torch"])
@pytest.mark.usefixtures("ray_cluster")
def test_two_workers_lose_nothing_that_was_saved(tmp_path, monkeypatch, capsys, framework):
    settings, plan_job = SETTINGS | {"framework": framework}, train_command.plan_job
    train(tmp_path / "unbroken", settings | {"trainer.max_steps": 15})
    disk = FaultyDisk(tmp_path / "killed")
    monkeypatch.setattr(
        train_command, "plan_job", lambda *a: replace(plan_job(*a), preprocess=disk)
    )
    with pytest.raises(RankingError, match=r"step 20 .*too large.\nThe checkpoint of step 15 is"):
        train(tmp_path / "broken", settings | {"cluster.num_workers": 2})
    assert "New workers go on from step 5" in capsys.readouterr().out
    manifests = (tmp_path / "broken").glob("checkpoints/*/manifest.json")
    assert sorted(file.parent.name[-2:] for file in manifests) == ["10", "15"]
    assert_same_weights(tmp_path / "unbroken", tmp_path / "broken", tolerance=1e-4)
