import hashlib

import pytest

from ranking.data.scan.paths import find_files
from tests.support.runs import source_of
from tests.support.tables import day_arrays, write_day

MD5, SHA256 = hashlib.md5().hexdigest(), hashlib.sha256().hexdigest()


def test_mlperfs_folder_as_published(tmp_path):
    for day in range(2):
        write_day(tmp_path, day, *day_arrays(50, day, bag_sizes=[2] * 26))
    for name in ("md5sum_double_check.txt", "md5sums_MLPerf_v2_synthetic_dataset.txt"):
        (tmp_path / name).write_text("day_0_dense.npy: OK\n")
    assert source_of(tmp_path, format="npy").rows == 100


@pytest.mark.parametrize(
    ("name", "text", "is_data"),
    [
        ("SHA256SUMS", "anything\n", False),
        ("day_0.md5sum", "anything\n", False),
        ("files.txt", f"# made today\n{MD5}  day 0\r\n{MD5} *day_1\r\n" * 99, False),
        ("hashes", f"SHA256 (day_0) = {SHA256}\n", False),
        ("day_0.digest", SHA256, False),
        ("md5_ids.csv", f"{MD5},1,2,3\n", True),
        ("md5_ids.tsv", f"{MD5}\t1\t2\t3\n", True),
        ("md5_ids.txt", f"{MD5} 1 2 3\n", True),
        ("checksummed.csv", "1,2,3\n", True),
    ],
)
def test_lists_of_checksums_are_passed_over(tmp_path, name, text, is_data):
    (tmp_path / "day_0").write_text("1,2,3\n")
    (tmp_path / name).write_text(text)
    assert (name in [file.name for file in find_files(tmp_path, "input")]) == is_data
