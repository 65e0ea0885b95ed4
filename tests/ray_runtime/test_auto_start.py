from contextlib import nullcontext

import pytest
import ray
from ray._private import auto_init_hook

from ranking import ClusterConfig
from ranking.cluster import connection


@pytest.fixture
def would_start_a_stock_ray(monkeypatch):
    """A function that says so. No Ray is started here, neither ours nor a stock one."""
    starts = []
    monkeypatch.setattr(auto_init_hook, "enable_auto_connect", True)
    monkeypatch.setattr(ray, "init", lambda: starts.append("a stock Ray"))
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(connection, "private_ray", lambda min_cpus: nullcontext())

    def would_start():
        starts.clear()
        auto_init_hook.auto_init_ray()  # as every call to Ray does first
        return bool(starts)

    return would_start


def test_a_command_starts_no_stock_ray_and_then_leaves_the_choice_to_its_caller(
    would_start_a_stock_ray,
):
    with connection.connected(ClusterConfig()):
        assert not would_start_a_stock_ray()
    assert would_start_a_stock_ray()


def test_a_call_that_outlives_an_interrupted_command_starts_no_stock_ray(would_start_a_stock_ray):
    with pytest.raises(KeyboardInterrupt), connection.connected(ClusterConfig()):
        raise KeyboardInterrupt
    assert not would_start_a_stock_ray()
