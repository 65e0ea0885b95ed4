"""Downloads days of Criteo's Terabyte click logs, from Hugging Face or from a URL.

Run it again to resume. A file gets its name only once its size and hash are right.
"""

import argparse
import datetime
import gzip
import hashlib
import re
import shutil
import sys
import urllib.parse
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import HfApi, hf_hub_url
from huggingface_hub.file_download import http_get
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, http_stream_backoff

REPOSITORY = "criteo/CriteoClickLogs"
TERMS = (
    "The click logs are Criteo's, under CC BY-NC-SA 4.0: credit Criteo, use them for no commercial "
    "purpose, and share what you derive from them on the same terms. This project's license does "
    f"not cover them. See https://huggingface.co/datasets/{REPOSITORY}"
)
# The original day_N.gz. Days 0 to 22 add up to MLPerf's 4,195,197,692 training rows.
# fmt: off
ROWS_PER_DAY = (
    195841983, 199563535, 196792019, 181115208, 152115810, 172548507, 204846845, 200801003,
    193772492, 198424372, 185778055, 153588700, 169003364, 194216520, 194081279, 187154596,
    177984934, 163382602, 142061091, 156534237, 193627464, 192215183, 189747893, 178274637,
)
# fmt: on

_FIRST_DATE = datetime.date(2015, 2, 15)
_BLOCK_BYTES = 1 << 20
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
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Wanted:
    """The files of one day, or one file of no day."""

    title: str
    files: Sequence[Remote]
    rows: int | None


def parse_days(text: str) -> list[int]:
    days: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"(\d+)(?:-(\d+))?", part.strip())
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or span[-1] >= len(ROWS_PER_DAY):
            raise argparse.ArgumentTypeError(f"'{part}' is not a day or range within 0-23")
        days.update(span)
    return sorted(days)


def from_hugging_face(days: Sequence[int], parts: int | None) -> list[Wanted]:
    """The repository has held the days both as Parquet parts and as day_N.gz."""
    try:
        tree = HfApi().list_repo_tree(REPOSITORY, repo_type="dataset", recursive=True)
        listing = {entry.path: entry for entry in tree if isinstance(entry, RepoFile)}
    except Exception as error:  # each release of the library raises another HTTP client's errors
        raise FetchError(
            f"cannot list {REPOSITORY}: {str(error).strip()}\n"
            "Check the network and HF_ENDPOINT, log in if it asks for that, or give --url."
        ) from None

    def remote(entry: RepoFile) -> Remote:
        url = hf_hub_url(REPOSITORY, entry.path, repo_type="dataset")
        sha256 = entry.lfs.sha256 if entry.lfs else None
        return Remote(url, entry.path, entry.size, sha256, build_hf_headers())

    wanted = []
    for day in days:
        folder, packed = f"data/day={_FIRST_DATE + datetime.timedelta(day)}", f"day_{day}.gz"
        names = sorted(name for name in listing if re.fullmatch(rf"{folder}/[^/]+\.parquet", name))
        if not names and packed not in listing:
            raise FetchError(f"{REPOSITORY} has neither {folder}/ nor {packed}. Try --url.")
        files = [remote(listing[name]) for name in names[:parts] or [packed]]
        is_whole = len(files) >= len(names)
        wanted.append(Wanted(f"day {day}", files, ROWS_PER_DAY[day] if is_whole else None))
    return wanted


def from_url(url: str, days: Sequence[int], sha256: str | None, rows: int | None) -> list[Wanted]:
    def remote(address: str) -> Remote:
        parsed = urllib.parse.urlsplit(address)
        name = Path(urllib.parse.unquote(parsed.path)).name
        if parsed.scheme not in ("http", "https") or name in ("", ".."):
            raise FetchError(f"--url is {address}; expected the http(s) address of a file.")
        return Remote(address, name, sha256=sha256 and sha256.lower())

    if not days:
        file = remote(url)
        return [Wanted(file.name, [file], rows)]
    files = {day: remote(url.replace("{day}", str(day))) for day in days}
    if len({file.name for file in files.values()}) < len(days):
        raise FetchError("--url gives every day the same file name. Put {day} in the name.")
    return [Wanted(f"day {day}", [file], rows or ROWS_PER_DAY[day]) for day, file in files.items()]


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
    if remote.sha256:
        with path.open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
        if found != remote.sha256:
            return f"its SHA-256 is {found}; expected {remote.sha256}"
    return None


def count_rows(path: Path) -> int:
    """Of Parquet, or the lines of text or gzip."""
    try:
        with path.open("rb") as file:
            start = file.read(4)
            if start == b"PAR1":
                return int(pq.read_metadata(path).num_rows)
            file.seek(0)
            stream = gzip.GzipFile(fileobj=file) if start.startswith(b"\x1f\x8b") else file
            lines, last = 0, b"\n"
            while block := stream.read(_BLOCK_BYTES):
                lines, last = lines + block.count(b"\n"), block[-1:]
            return lines if last == b"\n" else lines + 1
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        raise FetchError(
            f"{path} is cut short or damaged ({error}).\nDelete it and run again."
        ) from None


def fetch(wanted: Wanted, output: Path, check_rows: bool) -> str:
    """Returns what was fetched and checked, in words."""
    paths = [output / file.name for file in wanted.files]
    for file, path in zip(wanted.files, paths, strict=True):
        download(file, path)
    place = paths[0] if len(paths) == 1 else paths[0].parent
    rows = wanted.rows if check_rows else None
    if rows and (found := sum(map(count_rows, paths))) != rows:
        raise FetchError(
            f"{place} has {found:,} rows, but {wanted.title} is known to have {rows:,}.\n"
            "The files are kept. To use them as they are, add --no-row-check."
        )
    facts = (
        f"{sum(map(_size, paths)):,} bytes",
        "SHA-256 checked" if all(file.sha256 for file in wanted.files) else "no hash to check",
        f"{rows:,} rows, as known" if rows else "rows not counted",
    )
    return f"{wanted.title}: {place}: {', '.join(facts)}"


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("fetch-criteo", description=__doc__, epilog=TERMS)
    downloads = Path(__file__).resolve().parents[1] / "data" / "downloads"
    add = parser.add_argument
    add("--days", type=parse_days, default=[], help="which days, such as 0 or 0-2,23")
    add("--output", type=Path, default=downloads, help="the folder; by default data/downloads")
    add("--parts", type=int, help="from Hugging Face, only each day's first so many Parquet files")
    add("--url", help="fetch from here instead; with --days, {day} stands for the day's number")
    add("--sha256", help="the hash of the one file at --url")
    add("--rows", type=int, help="the number of rows of the one file at --url")
    add("--no-row-check", action="store_true", help="do not compare the number of rows")
    options = parser.parse_args(arguments)
    if not options.days and (not options.url or "{day}" in options.url):
        parser.error("say which days to fetch, such as --days 0")
    if (options.sha256 or options.rows) and (not options.url or len(options.days) > 1):
        parser.error("--sha256 and --rows are for one file from --url")
    if options.parts is not None and (options.url or options.parts < 1):
        parser.error("--parts is for Hugging Face, and must be 1 or more")
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_arguments(arguments)
    print(TERMS, flush=True)
    try:
        if options.url:
            days = from_url(options.url, options.days, options.sha256, options.rows)
        else:
            days = from_hugging_face(options.days, options.parts)
        for day in days:
            print(fetch(day, options.output, not options.no_row_check), flush=True)
    except (FetchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Stopped. Run again to resume.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
