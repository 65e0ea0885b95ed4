"""A file's reader as text, so that the cache spares opening the file.

A reader is a frozen dataclass of plain values. Only the code that opened it reads it back.
"""

import dataclasses
import functools
import hashlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ranking.core.system.storage import Location
from ranking.data import formats
from ranking.data.formats.reader import Reader

_COLLECTIONS = {kind.__name__: kind for kind in (tuple, list, set, frozenset)}
_PLACE = '["place"'


@functools.cache
def code_version() -> str:
    """Changes with any line that decides how a file is opened."""
    sources = [Path(__file__), *sorted(Path(formats.__file__).parent.rglob("*.py"))]
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]


def reader_as_text(reader: Reader, file: Location, sidecar: Location) -> list[str]:
    """Its class, and then each field."""

    def stored(value: Any) -> Any:
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, Location):  # without its file system, which may hold secrets
            if value == sidecar.at(value.path) and value.path.startswith(sidecar.path):
                return ["place", "after the sidecar", value.path.removeprefix(sidecar.path)]
            if value == file.at(value.path):
                return ["place", "beside the file", value.path]
            raise TypeError(f"a reader holds {value}, which is neither its file's nor its own")
        if dataclasses.is_dataclass(value):
            fields = (getattr(value, field.name) for field in dataclasses.fields(value))
            return [f"{type(value).__module__}:{type(value).__name__}", *map(stored, fields)]
        if type(value) in _COLLECTIONS.values():
            return [type(value).__name__, *map(stored, value)]
        if isinstance(value, dict):
            return ["dict", *map(stored, value.items())]
        if isinstance(value, pa.Schema):
            return ["schema", value.serialize().to_pybytes().hex()]
        if isinstance(value, np.dtype):
            return ["dtype", value.str]
        if isinstance(value, np.ndarray | np.generic):
            return ["array", value.tolist(), value.dtype.str]
        raise TypeError(f"a reader holds a {type(value).__name__}, which cannot be stored")

    kind, *fields = stored(reader)
    return [kind, *map(json.dumps, fields)]


def reader_from_text(text: list[str], file: Location, sidecar: Location) -> Reader:
    """Files whose layouts are equal share one, which a job then carries once."""
    kind, *fields = text
    places = file, sidecar
    values = (_value(json.loads(f), places) if _PLACE in f else _shared(f) for f in fields)
    reader: Reader = _class(kind)(*values)
    return reader


@functools.lru_cache(maxsize=256)
def _shared(text: str) -> Any:
    return _value(json.loads(text), ())


def _value(stored: Any, places: tuple[Location, ...]) -> Any:
    if not isinstance(stored, list):
        return stored
    kind, *parts = stored
    if kind == "place":
        (file, sidecar), (where, path) = places, parts
        if where == "after the sidecar":
            return sidecar.at(sidecar.path + path)
        return file if path == file.path else file.at(path)
    if kind == "schema":
        return pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(parts[0])))
    if kind == "dtype":
        return np.dtype(parts[0])
    if kind == "array":
        return np.array(*parts)[()]
    values = [_value(part, places) for part in parts]
    if kind == "dict":
        return dict(values)
    return _COLLECTIONS[kind](values) if kind in _COLLECTIONS else _class(kind)(*values)


def _class(name: str) -> Any:
    """Only a dataclass of the formats, as a cache may be shared with others."""
    module, _, inner = name.partition(":")
    found = getattr(sys.modules.get(module), inner, None)
    is_ours = getattr(found, "__module__", "").startswith(f"{formats.__name__}.")
    if not (is_ours and dataclasses.is_dataclass(found)):
        raise ValueError(f"{name} is no part of a reader")
    return found
