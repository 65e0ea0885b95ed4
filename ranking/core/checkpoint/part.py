"""One safetensors file of a checkpoint, laid out in memory.

The library would copy each tensor three times on its way to bytes, and hold the GIL meanwhile.
"""

import json
import math
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from ranking.core.checkpoint.state import State
from ranking.core.errors import DivergedError
from ranking.core.system.checksum import crc32
from ranking.core.system.storage import Location

Entry = dict[str, Any]  # what the manifest says of one file

_READ_BYTES = 16 << 20  # rows from a GPU come in an array of their own, whose memory is then reused
_CHECKED_VALUES = 1 << 17  # both checks find so many in the processor's cache


class Part:
    """A copy of some rows of some tensors, which later steps leave as it is."""

    def __init__(self, state: State, rows: Mapping[str, range]) -> None:
        self._rows, self._shapes = rows, {name: state[name].shape for name in rows}
        shapes = {name: (len(rows[name]), *self._shapes[name][1:]) for name in rows}
        self._header = _header(shapes)
        sizes = [4 * math.prod(shape) for shape in shapes.values()]
        self._content = np.empty(len(self._header) + sum(sizes), np.uint8)
        head, *bodies = np.split(self._content, np.cumsum([len(self._header), *sizes[:-1]]))
        head[:] = np.frombuffer(self._header, np.uint8)
        self._values = {name: body.view("<f4") for name, body in zip(rows, bodies, strict=True)}
        for name, values in self._values.items():
            copy, first = values.reshape(shapes[name]), rows[name].start
            for start, stop in state[name].pieces(rows[name], _READ_BYTES):
                copy[start - first : stop - first] = state[name].read(start, stop)

    def write(self, file: Location) -> Entry:
        """Refuses values that are not finite."""
        checksum = crc32(self._header)
        for name, values in self._values.items():
            for start in range(0, len(values), _CHECKED_VALUES):
                some = values[start : start + _CHECKED_VALUES]
                checksum = crc32(some.data, checksum)
                if not np.isfinite(some).all():
                    raise DivergedError(f"{name} is not finite")
        file.write_bytes(cast(bytes, self._content.data))  # any buffer will do
        return {
            "name": file.name,
            "crc32": checksum,
            "rows": {name: [rows.start, rows.stop] for name, rows in self._rows.items()},
            "shapes": {name: list(shape) for name, shape in self._shapes.items()},
        }


def _header(shapes: Mapping[str, tuple[int, ...]]) -> bytes:
    fields, start = {}, 0
    for name, shape in shapes.items():
        stop = start + 4 * math.prod(shape)
        fields[name] = {"dtype": "F32", "shape": shape, "data_offsets": (start, stop)}
        start = stop
    text = json.dumps(fields).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text
