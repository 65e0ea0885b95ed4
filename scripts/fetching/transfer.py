"""Brings one file from a server. It gets its name only once its size and hash are right."""

import hashlib
import shutil
import urllib.parse
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import HfApi, hf_hub_url
from huggingface_hub.file_download import http_get
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, http_stream_backoff

_TIMEOUT_SECONDS = 60


class FetchError(Exception):
    pass


@dataclass(frozen=True)
class Remote:
    """A file on a server."""

    url: str
    name: str  # relative to the output folder
    size: int | None = None
    sha256: str | None = None
    md5: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


def remote_at(url: str, key: str) -> Remote:
    """Under the name that it has there. `key` is what gave the address."""
    parsed = urllib.parse.urlsplit(url)
    name = Path(urllib.parse.unquote(parsed.path)).name
    if parsed.scheme not in ("http", "https") or name in ("", ".."):
        raise FetchError(f"{key} is {url}; expected the http(s) address of a file.")
    return Remote(url, name)


def files_on_hugging_face(repository: str) -> dict[str, Remote]:
    try:
        tree = HfApi().list_repo_tree(repository, repo_type="dataset", recursive=True)
        entries = [entry for entry in tree if isinstance(entry, RepoFile)]
    except Exception as error:  # each release of the library raises another HTTP client's errors
        raise FetchError(
            f"cannot list {repository}: {str(error).strip()}\n"
            "Check the network and HF_ENDPOINT, log in if it asks for that, or give --url."
        ) from None
    headers = build_hf_headers()
    return {
        entry.path: Remote(
            hf_hub_url(repository, entry.path, repo_type="dataset"),
            entry.path,
            entry.size,
            entry.lfs.sha256 if entry.lfs else None,
            headers=headers,
        )
        for entry in entries
    }


def text_at(url: str) -> str:
    try:
        with http_stream_backoff("GET", url, timeout=_TIMEOUT_SECONDS) as response:
            return response.raise_for_status().read().decode()
    except Exception as error:  # of the library's HTTP client
        raise FetchError(
            f"cannot fetch {url}: {error}\nCheck the network, or give a mirror as --url."
        ) from None


def download(remote: Remote, target: Path) -> None:
    if target.exists() and not _mismatch(remote, target):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    # Hidden, so that training on the folder passes over them.
    partial = target.with_name(f".{target.name}.part")
    version_file = target.with_name(f".{target.name}.version")
    try:
        _complete(remote, partial, version_file)
    except FetchError:
        raise
    except Exception as error:  # of the library's HTTP client, or of the disk
        raise FetchError(
            f"cannot fetch {remote.url}: {error}\nCheck the address, and run again to resume."
        ) from None
    version_file.unlink()
    if cause := _mismatch(remote, partial):
        partial.unlink()
        raise FetchError(f"{remote.url}: {cause}.\nThe download was removed; run again.")
    partial.replace(target)


def _complete(remote: Remote, partial: Path, version_file: Path) -> None:
    """Appends the rest of the file to `partial`, if the server still has the version it began as.

    `hf_hub_download` would start over in each run, and takes no other address.
    """
    headers = {**remote.headers, "Accept-Encoding": "identity"}
    size, version = _size_and_version(remote.url, headers)
    has_changed = version_file.exists() and version_file.read_text() != version
    if has_changed or (size is not None and _size(partial) > size):
        partial.unlink(missing_ok=True)
    have = _size(partial)
    if size and size - have > (free := shutil.disk_usage(partial.parent).free):
        raise FetchError(
            f"{remote.name} needs {size - have:,} more bytes, and {partial.parent} has "
            f"{free:,} free.\nMake room, or choose another --output."
        )
    version_file.write_text(version)
    if version:
        headers["If-Range"] = version
    with partial.open("ab") as file:
        if have != size:
            name = Path(remote.name).name
            http_get(remote.url, file, resume_size=have, headers=headers, displayed_filename=name)


def _size_and_version(url: str, headers: Mapping[str, str]) -> tuple[int | None, str]:
    """From a GET whose body is left unread, as a signed address allows no HEAD."""
    with http_stream_backoff("GET", url, headers=headers, timeout=_TIMEOUT_SECONDS) as response:
        found = response.raise_for_status().headers
    size = int(found["Content-Length"]) if "Content-Length" in found else None
    return size, found.get("ETag") or found.get("Last-Modified") or ""


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _mismatch(remote: Remote, path: Path) -> str | None:
    if remote.size not in (None, _size(path)):
        return f"it has {_size(path)} bytes, and {remote.size} are published"
    for title, name, expected in (("SHA-256", "sha256", remote.sha256), ("MD5", "md5", remote.md5)):
        if expected:
            with path.open("rb") as file:
                found = hashlib.file_digest(file, name).hexdigest()
            if found != expected:
                return f"its {title} is {found}; expected {expected}"
    return None
