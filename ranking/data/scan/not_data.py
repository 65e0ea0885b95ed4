"""The files that come with data, and are passed over in folders, archives and globs."""

import re
from contextlib import suppress

from ranking.core.system.storage import Location

_SUM = r"(md5|sha-?\d+|b2|check|ck)[-_]?sums?"
_BY_NAME = re.compile(
    rf"^([._]|(readme|licen[cs]e)\b|sample_?submission|thumbs\.db|desktop\.ini)"
    rf"|^{_SUM}(?![a-z])[^.]*(\.txt)?$"
    rf"|\.(md|crc|md5|sha\d+|{_SUM}|sfv|json|ya?ml|pbtxt)$",
    re.IGNORECASE,
)
# As md5sum and its kin write them, in GNU's style or BSD's, or a digest alone.
_CHECKSUM_LINE = re.compile(
    rb"\\?[0-9a-f]{32,128}(( [ *][^\t,]+)|\s+\S+\.[a-z]\w*)?|[\w-]+ ?\(.+\) ?= [0-9a-f]{32,128}",
    re.IGNORECASE,
)
_MOST_LIST_BYTES = 1 << 20
_PROBE_BYTES = 4096


def is_named_as_no_data(name: str) -> bool:
    return _BY_NAME.search(name) is not None


def is_checksum_list(file: Location) -> bool:
    """Whatever it is called."""
    with suppress(OSError):  # which whatever reads it reports
        if 0 < (file.info().size or 0) <= _MOST_LIST_BYTES:
            with file.open() as stream:
                start = stream.read(_PROBE_BYTES)
            lines = start.splitlines()[: -1 if len(start) == _PROBE_BYTES else None]
            lines = [line.strip() for line in lines if line.strip() and line[:1] != b"#"]
            return bool(lines) and all(map(_CHECKSUM_LINE.fullmatch, lines))
    return False
