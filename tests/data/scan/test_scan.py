import bz2
import pickle

import pytest

from ranking import ConfigError
from tests.support import logs
from tests.support.runs import job_of

ROWS = logs.raw_rows(200)


def test_a_link_to_nothing_is_not_passed_over(tmp_path):
    logs.write_tsv(tmp_path / "day_0", ROWS)
    (tmp_path / "day_1").symlink_to(tmp_path / "gone")
    with pytest.raises(ConfigError, match="day_1 is a link to nothing"):
        job_of({"data.format": "tsv", "data.train": tmp_path})


def test_a_file_is_unpacked_once_whatever_the_settings(tmp_path):
    (tmp_path / "a").write_bytes(bz2.compress(logs.as_text(ROWS).encode()))
    data = {"data.format": "tsv", "data.train": tmp_path / "a", "data.cache_dir": tmp_path / "c"}
    for settings in ({}, {"features.vocab_sizes": 9}, {"data.on_bad_rows": "skip"}):
        job_of(data | settings)
    assert len([file for file in (tmp_path / "c").iterdir() if file.suffix != ".npz"]) == 1


def test_a_job_carries_little_for_each_file(tmp_path):
    for number in range(40):
        logs.write_tsv(tmp_path / str(number), ROWS[5 * number :][:5])
    assert len(pickle.dumps(job_of({"data.format": "tsv", "data.train": tmp_path}))) < 40 * 5000
