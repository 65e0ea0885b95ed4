"""Trained runs, and what they predict."""

import re

import pytest

import ranking
from tests.support import logs
from tests.support.scored_rows import NEW
from tests.support.scoring import command, encoded, predicted, raw, trained


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scoring")
    logs.write_tsv(folder / "train.tsv", raw(600))
    logs.write_tsv(folder / "new.tsv", NEW)
    logs.write_tsv(folder / "ids.tsv", encoded(600))
    return folder


@pytest.fixture(scope="module")
def run(home):
    settings = {"data.eval": str(home / "new.tsv"), "trainer.checkpoint_every": 3}
    return trained(home / "run", home / "train.tsv", settings)


@pytest.fixture(scope="module")
def run_on_ids(home):
    return trained(home / "run-on-ids", home / "ids.tsv", {"features.vocab_sizes": 100})


@pytest.fixture(scope="module")
def model(run):
    return ranking.load(run)


@pytest.fixture(scope="module")
def expected(run, home):
    return predicted(run, home / "new.tsv", home)


@pytest.fixture
def refused(capsys):
    def check(words, *arguments, **keys):
        assert command(*arguments, **keys) == 2
        message = capsys.readouterr().err
        assert message.count("error:") == 1
        assert re.search(words, message), message

    return check
