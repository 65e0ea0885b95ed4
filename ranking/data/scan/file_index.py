"""One pass over a file, which finds its bad rows and makes any range of the others readable."""

import io
import json
import zipfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from ranking.core.errors import DataError
from ranking.core.features import offsets_of
from ranking.core.system.checksum import crc32
from ranking.core.system.storage import Location
from ranking.data.formats.reader import Piece, Reader
from ranking.data.formats.records import MAX_LISTED_FAULTS, NO_LIMIT, Decoded, Fault, FramingError
from ranking.data.scan.packed import pack, unpack
from ranking.data.scan.profile import ValueProfile
from ranking.data.scan.statistics import NO_SKETCHES, Statistics

FORMAT_VERSION = 3
ROWS_PER_MARK = 512
# Twice a spreadsheet's rows. A few MB of gzip can hold billions.
_MAX_BLANK_LINES, _BLANK_LINES_PER_ROW = 2**21, 100
_MANY_BAD_ROWS, _SHARE_OF_A_LAYOUT_FAULT = 8, 1 / 3
# One of each for all files, which is then pickled once.
_NO_PROFILE, _NO_STATISTICS = ValueProfile(), Statistics(0, 0, 0, *9 * (NO_SKETCHES,))
_ARRAYS = ("marks", "seek_points", "checksums")
_RISING = ("marks", "seek_points", "row_sample")


@dataclass
class Findings:
    records: int = 0  # good, bad and blank
    bad_rows: int = 0
    faults: list[str] = field(default_factory=list)  # the first MAX_LISTED_FAULTS
    rewritten_tokens: int = 0
    first_rewritten: str = ""


@dataclass(frozen=True)
class FileIndex:
    statistics: Statistics
    findings: Findings
    marks: np.ndarray  # int64 [M, 2]: offset of, and clicks before, every 512th row and the end
    seek_points: np.ndarray
    # The CRC-32 of all before each mark: [M, 1] of the bytes, or [M, 5] of the rows' arrays.
    checksums: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    profile: ValueProfile = field(default_factory=ValueProfile)

    def without_sketches(self) -> "FileIndex":
        return replace(self, statistics=self.statistics.without_sketches())

    def for_reading(self) -> "FileIndex":
        """Without what only describes the values, which no task needs."""
        kept = ("rows", "is_complete", "dense_min", "bag_max")  # the last two give a row's width
        statistics = replace(_NO_STATISTICS, **{k: getattr(self.statistics, k) for k in kept})
        return replace(self, statistics=statistics, profile=_NO_PROFILE)

    def to_bytes(self) -> bytes:
        return indexes_to_bytes([self], None)

    @staticmethod
    def read(file: Location) -> "FileIndex | None":
        """None if it is damaged."""
        found = read_indexes(file)
        return found[0][0] if found and found[0] else None


def indexes_to_bytes(indexes: Sequence[FileIndex], notes: Any) -> bytes:
    """`notes` is anything that JSON can hold."""
    facts, records = [], []
    for index in indexes:
        values = vars(index.statistics)
        arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
        scalars = {name: value for name, value in values.items() if name not in arrays}
        arrays["row_sample"] = (sample := arrays["row_sample"])[np.argsort(sample[:, 0])]
        records.append({name: getattr(index, name) for name in _ARRAYS} | arrays)
        findings, looks = vars(index.findings), vars(index.profile)
        facts.append({"statistics": scalars, "findings": findings, "looks": looks})
    version = json.dumps({"format_version": FORMAT_VERSION}).encode()
    stored: dict[str, Any] = pack([facts, notes], records, _RISING)
    content = io.BytesIO()
    np.savez(content, notes=np.frombuffer(version, np.uint8), **stored)
    return content.getvalue()


def read_indexes(file: Location) -> tuple[list[FileIndex], Any] | None:
    """With their notes. None if the file is damaged."""
    content = file.read_bytes()
    try:
        arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
        heading = json.loads(arrays.pop("notes").tobytes())
        if (version := heading.get("format_version", 1)) > FORMAT_VERSION:
            raise DataError(
                f"{file} has scan format {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade criteo-ranking, or use another data.cache_dir."
            )
        if version < 3:  # of one file, and not packed
            return [_index_of(heading, arrays)], None
        (facts, notes), records = unpack(arrays)
        return list(map(_index_of, facts, records)), notes
    except (ValueError, KeyError, TypeError, EOFError, OSError, zipfile.BadZipFile):
        return None


def _index_of(facts: dict[str, Any], arrays: dict[str, Any]) -> FileIndex:
    own = {name: arrays.pop(name) for name in _ARRAYS if name in arrays}
    return FileIndex(
        Statistics(**facts["statistics"], **arrays),
        Findings(**facts["findings"]),
        profile=ValueProfile.from_description(facts.get("looks", {})),
        **own,
    )


def index_file(
    file: Location,
    reader: Reader,
    start: Statistics,
    skip_bad_rows: bool,
    max_rows: int | None,
    pool: Executor,
    ahead: int,
    checks_rows: bool = False,
) -> FileIndex:
    """Reads in order and decodes up to `ahead` pieces at once. `start` is of no rows.

    Bytes always get checksums. Other data does with `checks_rows`, which makes each read longer.
    """
    statistics, findings, marks, end = start, Findings(), [], 0
    seek_points: list[list[int]] = []
    checksums, profile = _Checksums(), ValueProfile()

    def decode(piece: Piece, limit: int = NO_LIMIT) -> tuple[Piece, Decoded, Statistics]:
        decoded = reader.decode(piece.data, 0, limit)
        return piece, decoded, Statistics.of(decoded.rows, reader.detected.encoded)

    def in_order(pieces: Iterator[Piece]) -> Iterator[tuple[Piece, Decoded, Statistics]]:
        running: deque[Future[tuple[Piece, Decoded, Statistics]]] = deque()
        failure = None
        try:
            for piece in pieces:
                running.append(pool.submit(decode, piece))
                if len(running) > ahead:
                    yield running.popleft().result()
        except (DataError, FramingError) as error:
            failure = error  # the rows before it come first
        while running:
            yield running.popleft().result()
        if failure:
            raise failure

    with closing(reader.pieces(seek_points, whole=max_rows is None)) as pieces:
        try:
            for piece, decoded, summary in in_order(pieces):
                room = (max_rows or NO_LIMIT) - statistics.rows
                if len(decoded.rows) >= room:
                    _, decoded, summary = decode(piece, room)
                _note_faults(file, reader, piece, decoded, findings, skip_bad_rows)
                marked = slice(-statistics.rows % ROWS_PER_MARK, None, ROWS_PER_MARK)
                clicks = statistics.clicks + offsets_of(decoded.rows.label > 0)[:-1]
                marks.append(np.stack([piece.start + decoded.offsets[marked], clicks[marked]], 1))
                if isinstance(piece.data, np.ndarray):
                    edges = pairwise([0, *decoded.offsets[marked].tolist(), len(piece.data)])
                    checksums.add([piece.data[a:b]] for a, b in edges)
                elif checks_rows:
                    edges = pairwise([0, *range(len(decoded.rows))[marked], len(decoded.rows)])
                    checksums.add([*decoded.rows.slice(a, b).arrays()] for a, b in edges)
                if not statistics.rows:
                    profile = ValueProfile.of(decoded.rows)
                statistics, end = statistics.then(summary), piece.stop
                if statistics.rows == max_rows:
                    break
                _check_blank_lines(file, findings, statistics.rows)
        except FramingError as error:
            raise DataError(
                f"{file}, {reader.place(findings.records, end)}: {error}.\n"
                "Nothing after it can be read. Check that the file is what you meant, and whole."
            ) from None
    marks.append(np.array([[end, statistics.clicks]]))
    arrays = np.concatenate(marks), np.array(seek_points, np.int64), checksums.of_marks()
    return FileIndex(statistics, findings, *arrays, profile)


class _Checksums:
    """Running CRCs, so that all between any two marks is checked in one call for each."""

    def __init__(self) -> None:
        self._at_marks: list[list[int]] = []
        self._running: list[int] = []

    def add(self, stretches: Iterable[list[np.ndarray]]) -> None:
        """There is a mark between each two."""
        for streams in stretches:
            self._running = list(map(crc_of, streams, self._running or repeat(0)))
            self._at_marks.append(self._running)
        self._at_marks.pop()

    def of_marks(self) -> np.ndarray:
        return np.array([*self._at_marks, self._running] if self._at_marks else [], np.int64)


def crc_of(values: np.ndarray, initial: int) -> int:
    return crc32(values.ravel().view(np.uint8).data, initial)


def bad_row_error(file: Location, place: str, fault: Fault, among: Decoded) -> DataError:
    remedy = "To leave such rows out, add data.on_bad_rows=skip."
    rows = len(among.rows) + among.bad_rows
    if among.bad_rows >= max(_MANY_BAD_ROWS, _SHARE_OF_A_LAYOUT_FAULT * rows):
        remedy = (
            f"Of the {rows:,} rows around it, {among.bad_rows:,} are bad, so the cause is the "
            "whole file's. Check how it was saved, and which columns the keys name."
        )
    return DataError(f"{file}, {place}: {fault.cause}.\n{fault.remedy or remedy}")


def _check_blank_lines(file: Location, findings: Findings, good_rows: int) -> None:
    rows = good_rows + findings.bad_rows
    if findings.records - rows > _MAX_BLANK_LINES + _BLANK_LINES_PER_ROW * rows:
        raise DataError(
            f"{file}: only {rows:,} of its first {findings.records:,} lines are not blank; the "
            f"limit is {_MAX_BLANK_LINES:,} blank lines.\nTake them out."
        )


def _note_faults(
    file: Location, reader: Reader, piece: Piece, decoded: Decoded, findings: Findings, skip: bool
) -> None:
    for fault in decoded.faults[: MAX_LISTED_FAULTS - len(findings.faults)]:
        place = reader.place(findings.records + fault.record, piece.start + fault.offset)
        if not skip:
            raise bad_row_error(file, place, fault, decoded)
        findings.faults.append(f"{place}: {fault.cause}")
    if decoded.rewritten_tokens and not findings.rewritten_tokens:
        findings.first_rewritten = reader.place(findings.records + decoded.first_rewritten, 0)
    findings.rewritten_tokens += decoded.rewritten_tokens
    findings.bad_rows += decoded.bad_rows
    findings.records += decoded.records
