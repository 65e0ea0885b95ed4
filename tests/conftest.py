import gc
import os
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from ranking.core.system.machine import gpu_count
from tests.support.paths import FORKED_WORKERS, ROOT

# Before Numba loads: a read out of bounds in compiled code then raises. Subprocesses inherit it.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
# Tests run side by side, so no thread should spin, or wait for one that has no core.
os.environ.update(GOMP_SPINCOUNT="1000", OMP_NUM_THREADS="1")
# No test may reach a cloud's metadata server, or a cluster that happens to be running.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true", RAY_ENABLE_AUTO_CONNECT="0"
)
os.environ.pop("RAY_ADDRESS", None)
if not gpu_count():  # before Triton loads
    os.environ["TRITON_INTERPRET"] = "1"
# Both frameworks leave millions of objects, which each full collection would go through.
gc.set_threshold(100_000, 50, 100)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_scan_cache(tmp_path_factory):
    """Scans go to a folder of this test run; compiled kernels stay where they are."""
    from ranking.core.system.storage import user_cache_dir

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "NUMBA_CACHE_DIR", os.environ.get("NUMBA_CACHE_DIR", str(user_cache_dir() / "kernels"))
        )
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """Only a loss of power could tell the difference."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session", autouse=True)
def composing_once():
    """Hydra composes twice, first for `hydra.mode` alone, which the shipped files never set."""
    from hydra._internal.hydra import Hydra

    get_mode = Hydra.get_mode

    def if_it_may_be_set(self, **arguments):
        may_be_set = any(word.startswith("-") or "hydra" in word for word in sys.argv[1:])
        return get_mode(self, **arguments) if may_be_set else None

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Hydra, "get_mode", if_it_may_be_set)
        yield


@pytest.fixture(scope="session")
def ray_cluster():
    """One Ray for a process's tests that need one. They are run last, so it slows no others."""
    from ranking.ray_runtime.private_ray import private_ray

    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONPATH", str(FORKED_WORKERS), prepend=os.pathsep)
            stack.enter_context(private_ray(min_cpus=3))
        yield


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """TensorFlow imports Keras 3, which the tests of a user's Keras 3 layer need on Torch."""
    from ranking.core.config.users_code import importing_for

    with importing_for("torch"):
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share a process, and so their fixtures. The slowest files start first."""
    slowest = ("test_two_nodes", "test_private_ray", "test_sharding")
    slowest += ("test_on_ray", "test_faults", "test_ray_train", "test_dispatch")  # on a shared Ray
    items.sort(key=lambda item: ("ray_cluster" in item.fixturenames, item.path.stem not in slowest))
    for item in items:
        group = str(item.path.relative_to(ROOT))
        if "ray_cluster" in item.fixturenames:
            group += "_on_ray"
            item.add_marker(pytest.mark.processes)
        item.add_marker(pytest.mark.xdist_group(group))


_unmarked_tests = []  # the one that is running, if it has no `processes` mark


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    _unmarked_tests[:] = [] if item.get_closest_marker("processes") else [item]
    try:
        return (yield)
    finally:
        _unmarked_tests.clear()


def _refuse_unmarked_process(event, arguments):
    """Keeps the mark true. Libraries' short probes, such as `uname`, do not count."""
    if event == "subprocess.Popen" and _unmarked_tests:
        program = os.fsdecode(arguments[0])
        if program.startswith((sys.prefix, sys.executable, str(ROOT))):
            pytest.fail(f"this test starts {program}, so it needs @pytest.mark.processes")


sys.addaudithook(_refuse_unmarked_process)


@pytest.fixture(scope="session")
def criteo():
    """A folder of real Criteo rows, which cannot be shipped."""
    default = ROOT.parent / "shared" / "criteo"
    folder = Path(os.environ.get("CRITEO_SAMPLES", default))
    if not folder.is_dir():
        pytest.skip("no real Criteo rows here; set CRITEO_SAMPLES to a folder of them")
    return folder
