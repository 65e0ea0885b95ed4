"""The addresses of folders that are not local, and the secrets in them."""

from types import SimpleNamespace

import pytest

from ranking import ConfigError
from ranking.core.redaction import redacted
from ranking.core.system import storage
from ranking.core.system.storage import Location


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cannot open s3://id:pa/ss@b/k?region=r now", "cannot open s3://b/k?region=r now"),
        ("'s3://b/k?secret_key=x&scheme=http&session_token=y'", "'s3://b/k?scheme=http'"),
        ("abfs://box@account/k?sig=x", "abfs://box@account/k"),
        ("https://me@mail.org:p@ss@host:5000/k", "https://host:5000/k"),
        ("gs://b/day_? and /a:b@c?key=1", "gs://b/day_? and /a:b@c?key=1"),
    ],
)
def test_secrets_are_left_out_of_messages(text, expected):
    assert redacted(text) == str(ConfigError(text)) == expected


def test_a_location_shows_its_options_but_not_its_keys():
    options = "?endpoint_override=127.0.0.1:9&region=us-east-1"
    location = Location.of(f"s3://id:secret@bucket/run/{options}") / "run.log"
    assert str(location) == f"s3://bucket/run/run.log{options}"


S3 = "?endpoint_override=127.0.0.1:9&region=us-east-1"


@pytest.mark.parametrize(
    ("written", "key"),
    [
        ("my logs/day [1]/é#.csv", "my logs/day [1]/é#.csv"),
        ("my%20logs/100%", "my logs/100%"),
        ("t=10%253A30/a+b&c", "t=10%3A30/a+b&c"),
        ("day_?/x%3Fy=1", "day_?/x?y=1"),
    ],
)
def test_any_key_opens_again_as_the_same_place(written, key):
    location = Location.of(f"s3://id:secret@bucket/{written}{S3}")
    assert (location.path, location.options) == (f"bucket/{key}", S3)
    for place in (location, location.parent, location / "%41 ?a=b"):
        assert Location.of(str(place).replace("//", "//id:secret@")) == place


@pytest.mark.parametrize(
    ("start", "inner"),
    [
        ("hdfs://user@namenode:8020", ""),
        ("hdfs://", ""),
        ("gs://anonymous@bucket", "bucket"),
        ("abfs://box@account.dfs.core.windows.net", "box"),
    ],
)
def test_the_authority_is_kept(monkeypatch, start, inner):
    """Arrow would connect, so its answer is given here."""
    opener = SimpleNamespace(from_uri=lambda uri: (None, inner + uri.removeprefix(start)))
    monkeypatch.setattr(storage.fs, "FileSystem", opener)
    assert str(Location.of(f"{start}/logs/a").parent / "b") == f"{start}/logs/b"


def test_a_secret_after_a_path_with_spaces_is_left_out():
    text = "cannot list s3://b/my logs/a b?region=x&secret_key=SECRET: is it there?"
    assert "SECRET" not in redacted(text)
    assert redacted(text).startswith("cannot list s3://b/my logs/a b?region=x")
