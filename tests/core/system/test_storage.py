"""The secrets in the addresses of folders that are not local."""

import pytest

from ranking import ConfigError
from ranking.core.redaction import redacted
from ranking.core.system.storage import Location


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
