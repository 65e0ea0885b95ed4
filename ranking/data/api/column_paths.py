"""How tensors in nested dicts and tuples become flat columns, and find their way back."""

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

import pyarrow as pa

Path: TypeAlias = tuple[str | int, ...]

# A sparse tensor is a column of its values, and two columns whose names add these.
SPARSE_PARTS = ("_indices", "_dense_shape")

_PATHS = b"ranking.paths"


def column_name(path: Path) -> str:
    """`item` and `item_0` are the names that Ray Data's own `from_tf` gives."""
    return "/".join(key if isinstance(key, str) else f"item_{key}" for key in path or ["item"])


def with_paths(table: pa.Table, paths: Mapping[str, Path]) -> pa.Table:
    return table.replace_schema_metadata({_PATHS: json.dumps(paths)})


def paths_of(table: pa.Table) -> dict[str, Path]:
    paths = json.loads((table.schema.metadata or {}).get(_PATHS, "{}"))
    return {name: tuple(path) for name, path in paths.items()}


def nested(columns: Mapping[str, Any], paths: Mapping[str, Path]) -> Any:
    """The flat dict itself, if it has a column whose path is unknown."""
    if not columns or not columns.keys() <= paths.keys():
        return dict(columns)
    return _nest({paths[name]: value for name, value in columns.items()})


def _nest(values: Mapping[Path, Any]) -> Any:
    if () in values:
        return values[()]
    keys = dict.fromkeys(path[0] for path in values)
    inner = {
        key: _nest({path[1:]: value for path, value in values.items() if path[0] == key})
        for key in keys
    }
    if all(isinstance(key, str) for key in inner):
        return inner
    return tuple(inner[key] for key in sorted(inner))
