import resource
from types import SimpleNamespace

import numpy as np
import pytest

from ranking.core.system import machine
from ranking.training import spare_memory
from ranking.training.memory import GIB
from tests.support.runs import config_of

CGROUPS = {
    "0::/pod/box": {
        "pod/box/memory.max": "max",
        "pod/memory.max": 8 * GIB,
        "pod/memory.current": 7 * GIB,
        "pod/memory.stat": f"anon 5\nactive_file {GIB}\ninactive_file {GIB}\nshmem 7",
    },
    "5:cpu,cpuacct:/a\n4:memory:/not/mounted/here\n0::/": {
        "memory/memory.limit_in_bytes": 8 * GIB,
        "memory/memory.usage_in_bytes": 7 * GIB,
        "memory/memory.stat": f"inactive_file 9\ntotal_inactive_file {2 * GIB}",
    },
}


@pytest.mark.parametrize("membership", CGROUPS, ids=["version 2", "version 1"])
def test_free_memory_under_each_limit(tmp_path, monkeypatch, membership):
    texts = CGROUPS[membership] | {
        "self/cgroup": membership,
        "self/status": "Name:\tpython\nVmSize:\t 1048576 kB",
        "meminfo": "MemFree:   12 kB\nMemAvailable:   20971520 kB",
    }
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_PROC", tmp_path)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (6 * GIB, 6 * GIB))
    assert list(machine.free_memory().values()) == [20 * GIB, 3 * GIB, 5 * GIB]
    assert machine.memory_bytes() <= 8 * GIB


@pytest.mark.parametrize(
    ("workers", "expected"),
    [
        ([({"a": 100}, 25), ({"b": 100}, 25)], 2),
        ([({"a": 100}, 25), ({"a": 90}, 25)], 0.9),
        ([({"a": 400, "pod 1": 50}, 25), ({"a": 400, "pod 2": 60}, 25)], 1),
        ([({"a": 100}, 50), ({"a": 100}, 0), ({"b": -5}, 0)], 1),
        ([({"a": 100}, 1), ({"b": -5}, 1)], 0),
    ],
)
def test_workers_under_one_limit_share_half_of_what_is_free(monkeypatch, workers, expected):
    def ask(free, wanted, gather):
        monkeypatch.setattr(spare_memory, "free_memory", lambda: dict(free))
        return spare_memory.times_that_fit(wanted, config_of({}), SimpleNamespace(gather=gather))

    sent = []
    for worker in workers:
        ask(*worker, lambda rows: sent.append(rows) or rows)
    assert {ask(*worker, lambda rows: np.vstack(sent)) for worker in workers} == {expected}
