"""A folder belongs to one live command, whether it is local or not."""

import errno
import fcntl
import os
import subprocess
import sys
import time

import pytest
from pyarrow import fs

from ranking import ConfigError, RankingError
from ranking.core.system import lock
from ranking.core.system.lock import locked
from ranking.core.system.storage import Location

HOLDER = """
import sys
from ranking.core.system.lock import locked
from ranking.core.system.storage import Location
with locked(Location.of(sys.argv[1]), "run_dir"):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def local(tmp_path):
    return Location.of(tmp_path / "runs/one")


def test_the_local_lock_is_the_flock_that_earlier_releases_take(local):
    with locked(local, "run_dir"), open((local / ".lock").path) as file:
        with pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(ConfigError, match="still going"), locked(local, "run_dir"):
            pass
    with open((local / ".lock").path) as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(ConfigError, match="still going"), locked(local, "run_dir"):
            pass


@pytest.mark.processes
def test_a_killed_command_leaves_no_lock_in_the_way(local):
    command = [sys.executable, "-c", HOLDER, local.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        with pytest.raises(ConfigError, match="still going"), locked(local, "run_dir"):
            pass
        holder.kill()
    with locked(local, "run_dir") as confirm:
        confirm()


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_can_be_used(local, monkeypatch, number):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with locked(local, "run_dir"):
        assert local.is_folder()


def test_a_folder_that_cannot_be_made_is_named(local, tmp_path):
    (tmp_path / "runs").touch()
    with pytest.raises(ConfigError, match="run_dir: cannot write to"), locked(local, "run_dir"):
        pass


@pytest.fixture
def remote(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_RENEW_SECONDS", 0.05)
    return Location("runs/one", "other", fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()))


def test_a_live_holder_keeps_the_folder_and_then_leaves_nothing(remote):
    with locked(remote, "run_dir") as confirm:
        with pytest.raises(ConfigError, match="still going"), locked(remote, "run_dir"):
            pass
        confirm()
    assert remote.children() == []


def test_a_dead_holders_lease_runs_out(remote, monkeypatch):
    monkeypatch.setattr(lock, "_LEASE_SECONDS", 0.2)
    (remote / ".lock-dead").write_bytes(b"claimed")
    with locked(remote, "run_dir"):
        assert not (remote / ".lock-dead").exists()


def test_a_holder_learns_that_its_lease_was_taken(remote):
    with locked(remote, "run_dir") as confirm, pytest.raises(RankingError, match="took over"):
        for _ in range(1000):
            for lease in remote.children():
                if lease.name.startswith(".lock-"):
                    lease.delete()
            time.sleep(0.02)
            confirm()
