"""The download script, against a server on loopback that stands in for every host."""

import gzip
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import threading
import time
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

from scripts import fetch_criteo
from scripts.fetching import archives, mlperf, terabyte
from tests.support import logs
from tests.support.paths import ROOT
from tests.support.runs import source_of
from tests.support.tables import assert_rows, table_of, write_parquet

ROWS = logs.raw_rows(100)
DAY = gzip.compress(logs.as_text(ROWS).encode())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        host, path = self.server, unquote(urlsplit(self.path).path)
        name = path.removeprefix("/files/")
        if path == f"/api/datasets/{host.repository}/tree/main":
            self.answer(200, json.dumps(host.listing).encode())
        elif "/resolve/main/" in path:
            host.tokens.add(self.headers.get("Authorization"))
            mirror = f"http://localhost:{host.server_port}/files/"  # another origin
            self.answer(302, Location=mirror + self.path.split("/resolve/main/")[1])
        elif host.failures:
            self.answer(host.failures.pop())
        elif name in host.files:
            self.send_file(name, host.files[name])
        else:
            self.answer(404)

    def send_file(self, name, content):
        host, tag = self.server, f'"{hashlib.sha1(content).hexdigest()}"'
        start = int(self.headers.get("Range", "0").removeprefix("bytes=").rstrip("-"))
        if not host.takes_ranges or self.headers.get("If-Range", tag) != tag:
            start = 0
        host.requests.append((name, start, self.headers.get("Authorization")))
        if start >= len(content):
            self.answer(416, **{"Content-Range": f"bytes */{len(content)}"})
        else:
            end = max(0, min(host.breaks_at - start, host.most_at_once))
            headers = {"ETag": tag}
            if start:
                headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
            self.answer(206 if start else 200, content[start:], end, **headers)

    def answer(self, status, body=b"", end=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[:end])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.setenv("HF_TOKEN", "made-up")
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1000)
    monkeypatch.setattr(terabyte, "ROWS_PER_DAY", (100,) * 24)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.files, server.listing, server.requests = {"day_0.gz": DAY}, [], []
        server.tokens, server.failures, server.repository = set(), [], "criteo/CriteoClickLogs"
        server.takes_ranges, server.breaks_at, server.most_at_once = True, 2**30, 2**30
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch(host, tmp_path, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)

    def run(*options):
        url = host.url + "/files/day_{day}.gz"
        return fetch_criteo.main(["--url", url, "--days", "0", "--output", str(tmp_path), *options])

    return run


def starts(host):
    return [start for _, start, _ in host.requests]


def test_days_are_fetched_once_with_the_terms_stated(host, fetch, tmp_path, capsys):
    host.files |= {"day_1.gz": DAY, "day_23.gz": DAY}
    assert fetch("--days", "0-1,23") == 0
    assert {token for _, _, token in host.requests} == {None}
    host.requests.clear()
    assert fetch("--days", "1") == 0
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == host.files
    assert not host.requests
    assert "CC BY-NC-SA 4.0" in capsys.readouterr().out


def test_dropped_connections_are_resumed(host, fetch, tmp_path):
    host.most_at_once, host.failures = 1000, [503]
    assert fetch("--sha256", hashlib.sha256(DAY).hexdigest()) == 0
    assert starts(host)[1:] == list(range(0, len(DAY), 1000))  # the first asks for the size
    assert (tmp_path / "day_0.gz").read_bytes() == DAY


@pytest.mark.parametrize(("change", "start"), [(None, 1000), ("file", 0), ("no ranges", 0)])
def test_a_second_run_resumes_only_the_same_file(host, fetch, tmp_path, capsys, change, start):
    host.breaks_at = 1000
    assert fetch() == 2
    assert "run again to resume" in capsys.readouterr().err
    assert (tmp_path / ".day_0.gz.part").read_bytes() == DAY[:1000]
    assert not (tmp_path / "day_0.gz").exists()
    host.breaks_at, host.takes_ranges = 2**30, change != "no ranges"
    if change == "file":
        host.files["day_0.gz"] = gzip.compress(logs.as_text(ROWS[::-1]).encode())
    assert fetch() == 0
    assert starts(host)[-1] == start
    assert (tmp_path / "day_0.gz").read_bytes() == host.files["day_0.gz"]


@pytest.mark.parametrize("extra", [b"", b"more"])
def test_a_partial_file_that_is_whole_or_too_long(fetch, tmp_path, extra):
    (tmp_path / ".day_0.gz.part").write_bytes(DAY + extra)
    assert fetch() == 0
    assert (tmp_path / "day_0.gz").read_bytes() == DAY


@pytest.mark.parametrize(
    ("content", "options", "words", "is_kept"),
    [
        (DAY, ["--sha256", "0" * 64], "its SHA-256 is", False),
        (DAY, ["--days", "5"], "404", False),
        (DAY[:-100], [], "cut short or damaged", True),
        (gzip.compress(b"1\n0"), [], "has 2 rows, but day 0 is known to have 100", True),
    ],
    ids=["hash", "absent", "cut", "rows"],
)
def test_wrong_downloads_fail(host, fetch, tmp_path, capsys, content, options, words, is_kept):
    host.files["day_0.gz"] = content
    assert fetch(*options) == 2
    assert words in capsys.readouterr().err
    assert os.listdir(tmp_path) == (["day_0.gz"] if is_kept else [])


def test_a_file_too_large_for_the_disk_is_not_begun(fetch, tmp_path, capsys, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=len(DAY) - 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    assert fetch() == 2
    assert f"needs {len(DAY):,} more bytes" in capsys.readouterr().err
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("options", [["--days", "24"], ["--days", "3-1"], ["--parts", "1"]])
def test_wrong_options_fetch_nothing(host, fetch, options):
    with pytest.raises(SystemExit, match="2"):
        fetch(*options)
    assert not host.requests


def test_the_known_counts_add_up_to_those_of_mlperf():
    assert sum(terabyte.ROWS_PER_DAY[:23]) == 4_195_197_692
    assert terabyte.ROWS_PER_DAY[23] // 2 + 1 == 89_137_319


@pytest.mark.processes
def test_hugging_face(host, tmp_path):
    for part in range(2):
        path = write_parquet(tmp_path / "part", table_of(ROWS[50 * part : 50 * part + 50]))
        host.files[f"data/day=2015-03-10/part-{part}.parquet"] = path.read_bytes()
    for name, content in host.files.items():
        lfs = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 1}
        entry = {"type": "file", "path": name, "size": len(content), "oid": "0", "lfs": lfs}
        host.listing.append(entry)

    def fetch(*options):
        # In a process of its own, because the library reads HF_ENDPOINT when it is imported.
        inherited = {name: value for name, value in os.environ.items() if "HF_" not in name}
        hub = {"HF_ENDPOINT": host.url, "HF_HOME": str(tmp_path / "hub"), "HF_TOKEN": "made-up"}
        return subprocess.run(
            [sys.executable, ROOT / "scripts/fetch_criteo.py", "--output", output, *options],
            env=inherited | hub | {"HF_HUB_DISABLE_TELEMETRY": "1"},
            capture_output=True,
            text=True,
        )

    output = tmp_path / "downloads"
    assert "SHA-256 checked, rows not counted" in fetch("--days", "23", "--parts", "1").stdout
    whole = fetch("--days", "23")
    assert "has 100 rows, but day 23 is known to have 178,274,637" in whole.stderr
    assert host.tokens == {"Bearer made-up"}
    assert [token for _, _, token in host.requests] == [None] * 4  # two requests for each file
    assert_rows(source_of(output / "data", format="parquet").read(0, 100), ROWS)
    assert "neither data/day=2015-02-16/ nor day_1.gz" in fetch("--days", "1").stderr
    host.files["day_0.gz"] = DAY[:-1]
    cut = fetch("--days", "0", "--no-row-check")
    assert cut.returncode == 2
    assert f"it has {len(DAY) - 1} bytes, and {len(DAY)} are published" in cut.stderr


def md5(content):
    return hashlib.md5(content).hexdigest()


@pytest.fixture
def fetch_set(host, tmp_path, monkeypatch):
    """With every default address on loopback."""
    monkeypatch.setattr(constants, "ENDPOINT", host.url)
    template = host.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(archives, "KAGGLE_URL", f"{host.url}/files/challenge.tar.gz")
    monkeypatch.setattr(mlperf, "NUMPY_URL", f"{host.url}/files/set.uri")
    monkeypatch.setattr(mlperf, "HUGECTR_URL", f"{host.url}/files/set.uri")
    return lambda *options: fetch_criteo.main(["--output", str(tmp_path), "--dataset", *options])


def test_kaggle(host, fetch_set, tmp_path, capsys, monkeypatch):
    host.files["challenge.tar.gz"] = DAY
    assert fetch_set("kaggle") == 2
    assert f"its MD5 is {md5(DAY)}; expected df9b1b37" in capsys.readouterr().err
    assert not os.listdir(tmp_path)
    monkeypatch.setattr(archives, "KAGGLE_MD5", md5(DAY))
    assert fetch_set("kaggle") == 0
    assert (tmp_path / "kaggle.tar.gz").read_bytes() == DAY
    assert "Display Advertising Challenge" in capsys.readouterr().out


def test_bars(host, fetch_set, tmp_path, capsys, monkeypatch):
    members, packed = {"train": b"a", "valid": b"b", "test": b"c"}, io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(f"Frappe_x1/{name}.csv", content)
    host.repository, host.files["Frappe_x1.zip"] = "reczoo/Frappe_x1", packed.getvalue()
    assert fetch_set("frappe_x1") == 2
    assert "reczoo/Frappe_x1 has no Frappe_x1.zip" in capsys.readouterr().err

    host.listing = [{"type": "file", "path": "Frappe_x1.zip", "size": packed.tell(), "oid": "0"}]
    assert fetch_set("Frappe_x1") == 2
    assert f"the MD5 of train.csv is {md5(b'a')}; expected ba7306e6" in capsys.readouterr().err
    md5s = {f"{name}_md5": md5(content) for name, content in members.items()}
    monkeypatch.setitem(archives.BARS, "frappe_x1", replace(archives.BARS["frappe_x1"], **md5s))
    assert fetch_set("frappe_x1") == 0
    assert "forbid redistribution" in capsys.readouterr().out
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {
        "Frappe_x1.zip": packed.getvalue()
    }
    assert fetch_set("avazu_x4", "--url", f"{host.url}/files/day_0.gz") == 2
    assert "Avazu_x4.zip is cut short or damaged" in capsys.readouterr().err


def publish(host, names, without_md5=()):
    """As MLCommons does. Each file holds its own name."""
    host.files |= {f"folder/{name}": name.encode() for name in names}
    lines = (
        f"{' ' * 32 if name in without_md5 else md5(name.encode())}  {name}\n" for name in names
    )
    host.files["set.md5"] = "".join(lines).encode()
    host.files["set.uri"] = f"{host.url}/files/folder\n".encode()


def test_mlperfs_days(host, fetch_set, tmp_path, capsys):
    kinds = ("dense.npy", "labels.npy", "sparse_multi_hot.npz")
    days = {day: [f"day_{day}_{kind}" for kind in kinds] for day in (2, 3, 23)}
    publish(host, ["md5sum_double_check.txt", *days[23], *days[2], *days[3]])
    assert fetch_set("mlperf", "--days", "2") == 0
    assert {f.name: f.read_text() for f in (tmp_path / "mlperf").iterdir()} == {
        n: n for n in days[2]
    }
    assert "CC BY-NC-SA 4.0" in capsys.readouterr().out
    host.files["folder/day_3_dense.npy"] = b"other"
    for day, words in (("3", "its MD5 is"), ("4", "does not list day_4_dense.npy")):
        assert fetch_set("mlperf", "--days", day) == 2
        assert words in capsys.readouterr().err


def test_hugectrs_splits(host, fetch_set, tmp_path, capsys):
    names = ["train_data.bin", "LICENSE.txt", "val_data.bin", "test_data.bin"]
    publish(host, names, without_md5=["train_data.bin"])
    assert fetch_set("hugectr", "--splits", "val") == 0
    assert sorted(os.listdir(tmp_path / "hugectr")) == ["LICENSE.txt", "val_data.bin"]
    assert fetch_set("hugectr") == 0
    assert {f.name: f.read_text() for f in (tmp_path / "hugectr").iterdir()} == {
        n: n for n in names
    }
    output = capsys.readouterr().out
    assert "train_data.bin: 14 bytes, no hash to check" in output
    assert "val_data.bin: 12 bytes, MD5 checked" in output


@pytest.mark.parametrize(
    "options", [["mlperf"], ["kaggle", "--days", "0"], ["hugectr", "--splits", "valid"], ["other"]]
)
def test_options_that_do_not_fit_the_data_set(host, fetch_set, options):
    with pytest.raises(SystemExit, match="2"):
        fetch_set(*options)
    assert not host.requests
