"""Folders that are not local: their lock, and the secrets in their addresses."""

import time

import pytest
from pyarrow import fs

from ranking import ConfigError, RankingError
from ranking.core.redaction import redacted
from ranking.core.system import lock
from ranking.core.system.lock import locked
from ranking.core.system.storage import Location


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


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cannot open s3://id:pa/ss@b/k?region=r now", "cannot open s3://b/k?region=r now"),
        ("'s3://b/k?secret_key=x&scheme=http&session_token=y'", "'s3://b/k?scheme=http'"),
        ("abfs://box@account/k?sig=x", "abfs://box@account/k"),
        ("gs://b/day_? and /a:b@c?key=1", "gs://b/day_? and /a:b@c?key=1"),
    ],
)
def test_secrets_are_left_out_of_messages(text, expected):
    assert redacted(text) == str(ConfigError(text)) == expected


def test_a_location_shows_its_options_but_not_its_keys():
    options = "?endpoint_override=127.0.0.1:9&region=us-east-1"
    location = Location.of(f"s3://id:secret@bucket/run/{options}") / "run.log"
    assert str(location) == f"s3://bucket/run/run.log{options}"
