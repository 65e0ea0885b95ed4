"""What a prepared Parquet shard says of itself, so that its rows are known outside their folder.

It lies where pandas keeps a frame's `attrs`, and so travels with both frames and Arrow tables.
"""

import json
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

_ATTRIBUTES, _MARK = b"PANDAS_ATTRS", "criteo-ranking prepared"


def marked(schema: pa.Schema, mark: dict[str, Any]) -> pa.Schema:
    return schema.with_metadata({_ATTRIBUTES: json.dumps({_MARK: mark})})


def attributes_in(schema: pa.Schema) -> Any:
    return json.loads((schema.metadata or {}).get(_ATTRIBUTES, "{}"))


def mark_of(attributes: Mapping[str, Any]) -> dict[str, Any] | None:
    return attributes.get(_MARK)
