"""An S3 server on loopback that serves a local folder and counts what it is asked.

    with serving(folder, delay=0.02) as server:
        read(server.uri("logs/day_0.parquet"))
        print(len(server.requests), server.most_in_flight)

It knows what Arrow's client asks of one bucket, and checks no signature.
"""

import io
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

BUCKET = "bucket"
# With these, a client asks no metadata server for a region or for keys.
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": "tester",
    "AWS_SECRET_ACCESS_KEY": "not-a-real-secret",
}
_PAGE_KEYS = 1000


@dataclass(frozen=True)
class Request:
    method: str  # HTTP's, or "LIST"
    key: str  # of a listing, its prefix
    bytes: int  # of the object, sent or received


@dataclass(frozen=True)
class _Reply:
    status: int = 200
    body: bytes = b""
    headers: tuple[tuple[str, object], ...] = ()


class S3Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, folder: Path, delay: float) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.delay = folder, delay
        self.requests: list[Request] = []
        self.most_in_flight = 0
        self.uploads: dict[str, dict[int, bytes]] = {}
        self._in_flight, self._lock = 0, threading.Lock()

    def uri(self, key: str = "") -> str:
        options = f"endpoint_override=127.0.0.1:{self.server_port}&scheme=http&region=us-east-1"
        return f"s3://{BUCKET}/{key}?{options}"

    def reset(self) -> None:
        """Forgets the counts so far."""
        self.requests, self.most_in_flight = [], 0

    @contextmanager
    def in_flight(self) -> Iterator[None]:
        with self._lock:
            self._in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self._in_flight)
        try:
            time.sleep(self.delay)
            yield
        finally:
            with self._lock:
                self._in_flight -= 1


@contextmanager
def serving(folder: Path, delay: float = 0) -> Iterator[S3Server]:
    """Sets `ENVIRONMENT` meanwhile. Each request takes `delay` seconds longer."""
    with mock.patch.dict(os.environ, ENVIRONMENT), S3Server(folder, delay) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: S3Server

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _serve(self) -> None:
        path, _, query = self.path.partition("?")
        options = dict(parse_qsl(query, keep_blank_values=True))
        key = unquote(path).removeprefix(f"/{BUCKET}").removeprefix("/")
        method, received = self.command, self._body()
        with self.server.in_flight():
            if not f"{path}/".startswith(f"/{BUCKET}/") or ".." in key.split("/"):
                reply = _error(404, "NoSuchBucket")
            elif "list-type" in options:
                method, key = "LIST", options.get("prefix", "")
                reply = _listing(self.server.folder, options)
            elif method in ("HEAD", "GET"):
                reply = self._read(key) if key else _Reply()
            else:
                reply = self._change(key, options, received)
        # Before the reply, so that a client that has it finds it counted.
        sent = len(reply.body) if method == "GET" and reply.status < 300 else 0
        self.server.requests.append(Request(method, key, sent or len(received)))
        self.send_response(reply.status)
        for name, value in ({"Content-Length": len(reply.body)} | dict(reply.headers)).items():
            self.send_header(name, str(value))
        self.end_headers()
        if method != "HEAD":
            self.wfile.write(reply.body)

    do_HEAD = do_GET = do_PUT = do_POST = do_DELETE = _serve  # noqa: N815

    def _body(self) -> bytes:
        """HTTP's chunks may hold those of S3's own encoding."""
        if self.headers.get("Transfer-Encoding") == "chunked":
            body = _unchunked(self.rfile)
        else:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_encoded = "aws-chunked" in self.headers.get("Content-Encoding", "")
        return _unchunked(io.BytesIO(body)) if is_encoded else body

    def _read(self, key: str) -> _Reply:
        file = self.server.folder / key
        if key.endswith("/") or not file.is_file():
            return _error(404, "NoSuchKey")
        status = file.stat()
        size, modified = status.st_size, ("Last-Modified", formatdate(status.st_mtime, usegmt=True))
        if self.command == "HEAD":
            return _Reply(headers=(modified, ("Content-Length", size)))
        if "Range" not in self.headers:
            return _Reply(body=file.read_bytes(), headers=(modified,))
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        start, stop = int(first), min(int(last or size) + 1, size)
        if start >= size:
            return _error(416, "InvalidRange")
        with file.open("rb") as stream:
            stream.seek(start)
            extent = ("Content-Range", f"bytes {start}-{stop - 1}/{size}")
            return _Reply(206, stream.read(stop - start), (modified, extent))

    def _change(self, key: str, options: dict[str, str], content: bytes) -> _Reply:
        file, uploads = self.server.folder / key, self.server.uploads
        if "uploads" in options:
            uploads[name := uuid.uuid4().hex] = {}
            return _xml("InitiateMultipartUploadResult", _tags(UploadId=name))
        if "partNumber" in options:
            uploads[options["uploadId"]][int(options["partNumber"])] = content
            return _Reply(headers=(("ETag", '"part"'),))
        if "delete" in options:
            return _error(501, "NotImplemented")
        if self.command == "DELETE":
            if "uploadId" not in options and file.is_file():
                file.unlink()
            return _Reply(204)
        if "uploadId" in options:
            content = b"".join(part for _, part in sorted(uploads.pop(options["uploadId"]).items()))
        if not key.endswith("/"):  # which would only mark a folder
            file.parent.mkdir(parents=True, exist_ok=True)
            draft = file.with_name(f"{uuid.uuid4().hex}.upload")
            draft.write_bytes(content)
            draft.replace(file)
        return _xml("CompleteMultipartUploadResult", _tags(ETag='"whole"'))


def _unchunked(stream: io.BufferedIOBase) -> bytes:
    chunks = []
    while size := int(stream.readline().partition(b";")[0], 16):
        chunks.append(stream.read(size))
        stream.readline()
    while stream.readline().strip():
        pass  # a checksum may follow
    return b"".join(chunks)


def _listing(root: Path, options: dict[str, str]) -> _Reply:
    """ListObjectsV2. A folder is there only through the files in it, as on S3."""
    prefix, after = options.get("prefix", ""), options.get("continuation-token", "")
    keys = set()
    for folder, _, names in os.walk(root / prefix.rpartition("/")[0]):
        start = f"{folder}/".removeprefix(f"{root}/")
        for key in (start + name for name in names if not name.endswith(".upload")):
            if key.startswith(prefix):
                end = key.find("/", len(prefix)) + 1 if options.get("delimiter") else 0
                keys.add(key[: end or None])
    rest = sorted(key for key in keys if key > after)
    page = rest[: min(int(options.get("max-keys", _PAGE_KEYS)), _PAGE_KEYS)]
    parts = [_tags(KeyCount=len(page), IsTruncated=str(len(page) < len(rest)).lower())]
    if len(page) < len(rest):
        parts.append(_tags(NextContinuationToken=page[-1]))
    for key in page:
        if key.endswith("/"):
            parts.append(f"<CommonPrefixes>{_tags(Prefix=key)}</CommonPrefixes>")
            continue
        status = (root / key).stat()
        when = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(status.st_mtime))
        facts = _tags(Key=key, Size=status.st_size, LastModified=when)
        parts.append(f"<Contents>{facts}</Contents>")
    return _xml("ListBucketResult", "".join(parts))


def _tags(**values: object) -> str:
    return "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in values.items())


def _xml(name: str, content: str, status: int = 200) -> _Reply:
    text = f'<?xml version="1.0" encoding="UTF-8"?><{name}>{content}</{name}>'
    return _Reply(status, text.encode())


def _error(status: int, code: str) -> _Reply:
    return _xml("Error", _tags(Code=code, Message=code), status)
