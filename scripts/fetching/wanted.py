"""Fetches the files that belong together, and checks what is known of their content."""

import gzip
import hashlib
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from scripts.fetching.transfer import FetchError, Remote, download

_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Wanted:
    """The files of one day, or one file of no day."""

    title: str
    files: Sequence[Remote]
    rows: int | None = None
    member_md5s: Mapping[str, str] = field(default_factory=dict)  # of one zip file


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
    if wanted.member_md5s:
        _check_members(place, wanted.member_md5s)
    checks = {
        "SHA-256 checked": all(file.sha256 for file in wanted.files),
        "MD5 checked": all(file.md5 for file in wanted.files),
        "MD5s of its members checked": bool(wanted.member_md5s),
    }
    facts = (
        f"{sum(path.stat().st_size for path in paths):,} bytes",
        ", ".join(check for check, is_done in checks.items() if is_done) or "no hash to check",
        f"{rows:,} rows, as known" if rows else "rows not counted",
    )
    return f"{wanted.title}: {place}: {', '.join(facts)}"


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
        raise _damaged(path, error) from None


def _check_members(path: Path, md5s: Mapping[str, str]) -> None:
    """Reads them in place, in whichever folder of the zip file they lie."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {Path(name).name: name for name in archive.namelist()}
            for name, expected in md5s.items():
                if name not in members:
                    raise FetchError(f"{path} has no {name}.\nDelete it, and check the address.")
                digest = hashlib.md5()
                with archive.open(members[name]) as member:
                    while block := member.read(_BLOCK_BYTES):
                        digest.update(block)
                if (found := digest.hexdigest()) != expected:
                    raise FetchError(
                        f"{path}: the MD5 of {name} is {found}; expected {expected}.\n"
                        "The file is kept, but its scores may not compare with published ones."
                    )
    except (EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise _damaged(path, error) from None


def _damaged(path: Path, error: Exception) -> FetchError:
    return FetchError(f"{path} is cut short or damaged ({error}).\nDelete it and run again.")
