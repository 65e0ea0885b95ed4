import gzip
import pickle
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pytest

from ranking.core.errors import DataError
from ranking.data.formats.columns.roles import ColumnChoice
from ranking.data.formats.reader import ReadSettings
from tests.support import logs
from tests.support.tables import reader_of, scan_of, table_of, write_day, write_parquet

ROWS = logs.encoded_rows(20)
TABLE = table_of(ROWS, encoded=True)
CRITEO = ColumnChoice(13, 26)


def write(folder, format, labelled):
    folder.mkdir()
    path, first = folder / "misleading.txt", 0 if labelled else 1
    if format == "tsv":
        logs.write_tsv(path, [row[first:] for row in [logs.header(), *ROWS]])
    elif format == "tfrecord":
        logs.write_tfrecord(path, [dict([*logs.garden_record(r).items()][first:]) for r in ROWS])
    elif format == "parquet":
        write_parquet(path, TABLE.select(range(first, 40)))
    else:
        write_day(folder, 0, *logs.parse_rows(ROWS, encoded=True))
        if not labelled:
            (folder / "day_0_labels.npy").unlink()
    return folder


@pytest.mark.parametrize("format", ["tsv", "tfrecord", "parquet", "npy"])
@pytest.mark.parametrize("labelled", [True, False])
def test_every_format_is_known_by_its_content(tmp_path, format, labelled):
    folder = write(tmp_path / "data", format, labelled)
    scan = scan_of(folder, ReadSettings(CRITEO, needs_label=False), tmp_path / "cache")
    assert (scan.detected.format, scan.detected.encoded) == (format, True)
    assert (scan.detected.columns.label is not None) == labelled
    tokens = logs.parse_rows(ROWS, encoded=True)[2]
    assert scan.source().read(0, 20).tokens.tolist() == tokens.ravel().tolist()
    other = ReadSettings(CRITEO, "parquet" if format == "tsv" else "tsv")
    with pytest.raises(DataError, match=f"Use data={format}"):
        scan_of(folder, other, tmp_path / "cache")


def zipped(*names):
    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            for name in names:
                archive.writestr(name, logs.as_text(ROWS))

    return write


def tarred(mode):
    def write(path):
        with tarfile.open(path, mode) as archive:
            archive.add(logs.write_tsv(path.parent / "train.txt", ROWS), "train.txt")

    return write


def arrow_stream(path):
    with pa.ipc.new_stream(str(path), TABLE.schema) as stream:
        stream.write(TABLE)


def database(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("create table clicks (label)")


def holding(content):
    return lambda path: path.write_bytes(content)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (zipped("train.txt"), "a zip archive.*\n.*unzip"),
        (zipped("[Content_Types].xml", "xl/workbook.xml"), "Excel.*\nSave it as CSV"),
        (tarred("w"), "a tar archive.*\n.*tar -xf"),
        (tarred("w:gz"), "a tar archive"),
        (lambda path: pyarrow.feather.write_feather(TABLE, path), "Arrow IPC.*\nConvert"),
        (arrow_stream, "Arrow IPC"),
        (lambda path: pyarrow.orc.write_table(TABLE, path), "an ORC file"),
        (lambda path: TABLE.to_pandas().to_json(path, orient="records", lines=True), "JSON"),
        (database, "SQLite"),
        (holding(pickle.dumps(ROWS)), "pickle"),
        (holding(b"Obj\x01\x04\x14avro.codec\x08null"), "Avro"),
        (holding(b"\x89HDF\r\n\x1a\n\0\0"), "HDF5"),
        (holding(b"<!DOCTYPE html><title>404</title>"), "failed download"),
        (
            holding(b"version https://git-lfs.github.com/spec/v1\n"),
            "Git LFS pointer.*\n.*git lfs pull",
        ),
        (holding(gzip.compress(b"PAR1\x15\x04" + bytes(range(99)))), "parquet data inside gzip"),
        (holding(bytes(range(256))), "not in a format that is read here: tsv, .*parquet"),
    ],
)
def test_other_formats_are_named_with_a_remedy(tmp_path, write, words):
    write(tmp_path / "data")
    with pytest.raises(DataError, match=f"{tmp_path / 'data'}: it is .*{words}"):
        reader_of(tmp_path / "data", ReadSettings(CRITEO))


@pytest.mark.parametrize("name", ["ORC", "PAR1", "Obj", "PK"])
def test_a_header_that_starts_like_a_signature_is_text(tmp_path, name):
    rows = [[name, *logs.header()], *(["x", *row] for row in ROWS)]
    reader = reader_of(logs.write_tsv(tmp_path / "a", rows), ReadSettings(CRITEO))
    assert reader.detected.format == "tsv"
