"""A run's history as TensorBoard events, under names that belong to no framework.

Every library that writes them imports Torch or TensorFlow, which takes seconds. An event of
scalars is a few protobuf fields in a TFRecord, so it is encoded here.
"""

import functools
import re
import struct
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ranking.core.system.storage import Location

FOLDER = "tensorboard"
_PREFIX = "events.out.tfevents."
_SCALARS = {
    "train": (
        "loss",
        "epoch",
        "embedding_learning_rate",
        "dense_learning_rate",
        "examples_per_second",
        "input_wait_share",
    ),
    "eval": ("auc", "log_loss", "normalized_entropy", "calibration"),
}
# Each field's number and wire type, from TensorFlow's event.proto and summary.proto.
_WALL_TIME, _STEP, _FILE_VERSION, _SUMMARY, _SESSION_LOG = (
    b"\x09",
    b"\x10",
    b"\x1a",
    b"\x2a",
    b"\x3a",
)
_VALUE, _TAG, _SIMPLE_VALUE, _STATUS_IS_START = b"\x0a", b"\x0a", b"\x15", b"\x08\x01"
_HEADER_BYTES, _FOOTER_BYTES = 12, 4
_STEP_AT = _HEADER_BYTES + len(_WALL_TIME) + 8 + len(_STEP)


def is_event_file(file: Location) -> bool:
    """Of ours. Other writers put the host's name after the time."""
    return bool(re.fullmatch(rf"{re.escape(_PREFIX)}\d+\.\d{{6}}", file.name))


class EventFile:
    def __init__(self, folder: Path, keeps: Callable[[str, int], bool]) -> None:
        """Takes over from the folder's file, with those of its events that `keeps(kind, step)`.

        The name is new, as a TensorBoard that is watching only reads on from where it was.
        """
        earlier = sorted(file for file in folder.glob("*") if is_event_file(Location.of(file)))
        records = [
            _record(0, _sized(_FILE_VERSION, b"brain.Event:2")),
            _record(0, _sized(_SESSION_LOG, _STATUS_IS_START)),  # it forgets what it has read
        ]
        for record in _whole_records(earlier[-1].read_bytes() if earlier else b""):
            kind = next((kind for kind in _SCALARS if f"{kind}/".encode() in record), None)
            if kind and keeps(kind, _read_varint(record[_STEP_AT:])):
                records.append(record)
        self._file = folder / f"{_PREFIX}{time.time():.6f}"
        Location.of(self._file).write_bytes(b"".join(records))
        for file in earlier:
            file.unlink()

    def append(self, event: Mapping[str, Any]) -> None:
        kind = event["event"]
        values = b"".join(
            _sized(_VALUE, _sized(_TAG, f"{kind}/{name}".encode()) + _float(event[name]))
            for name in _SCALARS[kind]
            if event.get(name) is not None
        )
        with open(self._file, "ab") as file:
            file.write(_record(event["step"], _sized(_SUMMARY, values)))


def _float(value: float) -> bytes:
    return _SIMPLE_VALUE + struct.pack("<f", min(value, 3e38))  # none is negative


def _sized(field: bytes, content: bytes) -> bytes:
    return field + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _read_varint(data: bytes) -> int:
    return data[0] if data[0] < 128 else data[0] & 127 | _read_varint(data[1:]) << 7


def _record(step: int, content: bytes) -> bytes:
    event = _WALL_TIME + struct.pack("<d", time.time()) + _STEP + _varint(step) + content
    length = struct.pack("<Q", len(event))
    return length + _checksum(length) + event + _checksum(event)


def _whole_records(data: bytes) -> Iterator[bytes]:
    """Up to one that a kill cut short."""
    start = 0
    while (header := data[start : start + _HEADER_BYTES])[8:] == _checksum(header[:8]):
        stop = start + _HEADER_BYTES + int.from_bytes(header[:8], "little") + _FOOTER_BYTES
        if stop > len(data):
            return
        yield data[start:stop]
        start = stop


def _checksum(data: bytes) -> bytes:
    """TFRecord's masked CRC32C. The readers' compiled one would take longer to load than to run."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ _remainder((crc ^ byte) & 255)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@functools.cache
def _remainder(byte: int) -> int:
    for _ in range(8):
        byte = byte >> 1 ^ (byte & 1) * 0x82F63B78
    return byte
