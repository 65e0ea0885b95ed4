"""A member of an archive reads as the file that unpacking would give."""

import gzip
import pickle
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

from ranking.core.errors import ConfigError, DataError
from ranking.data.formats.compression import content
from ranking.data.scan.paths import find_files
from tests.support import logs
from tests.support.archives import KINDS, files_under, write_archive
from tests.support.runs import source_of
from tests.support.tables import assert_rows, table_of, write_day, write_parquet

ROWS = logs.encoded_rows(300)
TEXT = logs.as_text(ROWS).encode()
LARGE = np.random.default_rng(0).integers(48, 58, 1_300_000, np.uint8).tobytes()


def found(path, cache):
    return find_files(path, "input", str(cache))


def read(path, tmp_path):
    source = source_of(path, {"data.cache_dir": tmp_path / "cache"}, "auto")
    return source.read(0, source.rows)


@pytest.mark.parametrize("kind", KINDS)
def test_any_range_of_any_member(tmp_path, kind):
    members = {"a": b"first", "b": LARGE, "c": b"", "d": LARGE[5:999]}
    files = found(write_archive(tmp_path / "data", members, kind), tmp_path / "cache")
    assert list(map(str, files)) == [f"{tmp_path}/data/{name}" for name in members]
    for file, expected in zip(pickle.loads(pickle.dumps(files)), members.values(), strict=True):
        assert file.read_bytes() == expected
    with files[1].open() as stream:
        for start, size in [(1_299_990, 99), (600_001, 650_000), (0, 1), (1_300_000, 1)]:
            assert stream.read_at(size, start) == LARGE[start : start + size]
    cached = sum(map(len, files_under(tmp_path / "cache").values()))
    assert cached < len(LARGE) / 10 or kind in ("bzip2 zip", "tar.xz")


@pytest.mark.parametrize("kind", ["zip", "stored zip", "tar.gz"])
@pytest.mark.parametrize("format", ["gzip", "parquet", "npy"])
def test_a_member_may_be_of_any_format(tmp_path, monkeypatch, kind, format):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1000)  # as archives beyond 4 GiB are written
    folder = tmp_path / "files"
    (folder / "inner").mkdir(parents=True)
    if format == "gzip":
        (folder / "inner/day_0.gz").write_bytes(gzip.compress(TEXT))
    elif format == "parquet":
        write_parquet(folder / "inner/a", table_of(ROWS, encoded=True), row_group_size=100)
    else:
        labels, dense, ids = logs.parse_rows(ROWS, encoded=True, marks_missing=False)
        write_day(folder / "inner", 0, labels, dense, np.hsplit(ids, 26))
    litter = {"__MACOSX/inner/._a": b"\0\5\x16\7", "inner/.DS_Store": b"\0", "README": b"Hello"}
    archive = write_archive(tmp_path / "data", files_under(folder) | litter, kind)
    assert_rows(read(archive, tmp_path), ROWS, encoded=True)


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("a.zip/logs/day_9", ["day_9"]),
        ("a.zip/logs", ["day[1]", "day_9", "day_10"]),
        ("a.zip/logs/day[1]", ["day[1]"]),
        ("a.zip/*/day_*", ["day_9", "day_10"]),
        ("a.zip/**/*0", ["day_10"]),
        ("*.zip/logs/day_9", ["day_9", "day_9"]),
        ("a.zip/readme.txt", ["readme.txt"]),
        ("one.zip", ["_only.json"]),
    ],
)
def test_members_are_addressed_as_in_a_folder(tmp_path, pattern, names):
    members = dict.fromkeys(["readme.txt", "./logs/day_10", "logs\\day_9", "logs/day[1]"], b"1")
    write_archive(tmp_path / "a.zip", members)
    write_archive(tmp_path / "b.zip", members, "tar")
    write_archive(tmp_path / "one.zip", {"folder/": b"", "folder/_only.json": b"1"})
    files = found(tmp_path / pattern, tmp_path / "cache")
    assert sorted(file.name for file in files) == sorted(names)
    assert [found(str(file), tmp_path / "cache") for file in files] == [[file] for file in files]
    with pytest.raises(ConfigError, match="no data file matches"):
        found(tmp_path / "a.zip/absent", tmp_path / "cache")


def test_an_archive_unpacked_beside_itself_counts_once(tmp_path):
    (tmp_path / "data").mkdir()
    write_archive(tmp_path / "data/a.zip", {"day_0": TEXT, "day_1": TEXT})
    (tmp_path / "data/day_0").write_bytes(TEXT)
    paths = list(map(str, found(tmp_path / "data", tmp_path / "cache")))
    assert paths == [f"{tmp_path}/data/a.zip/day_1", f"{tmp_path}/data/day_0"]


@pytest.mark.parametrize("kind", ["bzip2 zip", "tar.xz"])
def test_a_members_name_is_never_written_to(tmp_path, kind):
    names = ["../../escaped_1", f"{tmp_path}/escaped_2"]
    archive = write_archive(tmp_path / "data", dict.fromkeys(names, TEXT), kind)
    assert len(read(archive, tmp_path)) == 2 * len(ROWS)
    assert {path.name for path in tmp_path.iterdir()} == {"data", "cache"}
    assert not list(tmp_path.parent.rglob("escaped*"))


def test_links_in_a_tar_lead_only_to_its_own_files(tmp_path):
    archive = write_archive(tmp_path / "data", {"logs/day_0": TEXT}, "tar")
    (tmp_path / "outside").write_bytes(TEXT)
    with tarfile.open(archive, "a") as tar:
        for name, target in {"logs/near": "day_0", "logs/far": f"{tmp_path}/outside"}.items():
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            tar.addfile(link)
    assert_rows(read(archive / "logs/near", tmp_path), ROWS, encoded=True)
    with pytest.raises(DataError, match=r"logs/far is .* a link to no file in the archive"):
        read(archive, tmp_path)


def test_a_compressed_tar_is_gone_through_once(tmp_path, monkeypatch):
    passes, inflate_all = [], content.inflate_all
    monkeypatch.setattr(content, "inflate_all", lambda *a: passes.append(1) or inflate_all(*a))
    archive = write_archive(tmp_path / "data", {"readme.txt": LARGE, "day_0": TEXT}, "tar.gz")
    for path in (archive, archive / "day_0", archive / "day_*"):
        assert_rows(read(path, tmp_path), ROWS, encoded=True)
    assert len(passes) == 1
    shutil.rmtree(tmp_path / "cache")
    assert_rows(read(archive, tmp_path), ROWS, encoded=True)
    write_archive(archive, {"day_0": logs.as_text(ROWS[:7]).encode()}, "tar.gz")
    assert len(read(archive, tmp_path)) == 7


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fault", ["cut", "changed"])
def test_damage_is_found(tmp_path, kind, fault):
    archive = write_archive(tmp_path / "data", {"day_0": TEXT, "day_1": TEXT[::-1]}, kind)
    data = bytearray(archive.read_bytes())
    # A plain tar has checksums only of its headers.
    at = data.index(b"day_1") if kind == "tar" else len(data) // 4
    data[at] ^= 1
    archive.write_bytes(data[:at] if fault == "cut" else data)
    with pytest.raises(DataError, match=f"{archive}.*(cut short|damaged).*\nCopy or download"):
        read(archive / "day_0", tmp_path)


@pytest.mark.parametrize(
    ("field", "value", "words"), [(8, 1, "encrypted"), (10, 9, "compressed with deflate64")]
)
def test_what_the_standard_library_cannot_unpack_is_named(tmp_path, field, value, words):
    archive = write_archive(tmp_path / "data", {"day_0": TEXT})
    data = bytearray(archive.read_bytes())
    data[data.rindex(b"PK\1\2") + field] = value
    archive.write_bytes(data)
    with pytest.raises(DataError, match=f"data/day_0 is {words}.*\nUnpack"):
        read(archive, tmp_path)


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["[Content_Types].xml", "xl/workbook.xml"], "Excel.*\nSave it as CSV"),
        (["model/data.pkl", "model/version"], "torch.save"),
        (["x.npy", "y.npy"], "its name does not say which array it is"),
    ],
)
def test_formats_that_are_zips_are_no_archives(tmp_path, names, words):
    archive = write_archive(tmp_path / "data", dict.fromkeys(names, TEXT))
    with pytest.raises(DataError, match=f"{archive}: .*{words}"):
        read(archive, tmp_path)


def test_an_archive_within_an_archive_is_refused(tmp_path):
    inner = write_archive(tmp_path / "inner", {"day_0": TEXT}).read_bytes()
    with pytest.raises(DataError, match=r"data/inner: it is a zip archive.*\nUnpack"):
        read(write_archive(tmp_path / "data", {"inner": inner}, "tar"), tmp_path)
