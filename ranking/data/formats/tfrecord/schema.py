"""What a tensorflow-metadata schema says of each feature, and the way back to its text."""

import math
import os
from collections.abc import Iterable
from typing import Any

from ranking.core.errors import ConfigError
from ranking.core.system.storage import Location
from ranking.data.formats.feature_spec import BYTES, FLOAT, INT64, FeatureSpec
from ranking.data.formats.tfrecord.examples import MAX_FEATURES

_TYPE_NAMES = {BYTES: "BYTES", FLOAT: "FLOAT", INT64: "INT"}
# Those that TensorFlow Data Validation and Transform take for deprecated.
_DEPRECATED_STAGES = ("PLANNED", "ALPHA", "DEPRECATED", "DEBUG_ONLY", "DISABLED")


def load_schema(
    schema_or_path: Any, key: str = "tf_schema", *, with_deprecated: bool = False
) -> tuple[FeatureSpec, ...]:
    """From a `Schema` proto or the path of its text. `key` is the setting to name in an error."""
    from tensorflow_metadata.proto.v0 import schema_pb2

    if isinstance(schema_or_path, str | os.PathLike | Location):
        schema, source = _parse(schema_or_path, key), f"{key}: {schema_or_path}"
    elif isinstance(schema_or_path, schema_pb2.Schema):
        schema, source = schema_or_path, key
    else:
        raise ConfigError(
            f"{key} is a {type(schema_or_path).__name__}; expected a tensorflow-metadata Schema "
            "or the path of a schema.pbtxt."
        )
    if not 0 < len(schema.feature) <= MAX_FEATURES:
        raise ConfigError(
            f"{source} has {len(schema.feature)} features; expected 1 to {MAX_FEATURES}."
        )
    kinds = {name: kind for kind, name in _TYPE_NAMES.items()}
    specs: dict[str, FeatureSpec] = {}
    for feature in schema.feature:
        type_name = schema_pb2.FeatureType.Name(feature.type)
        stage = schema_pb2.LifecycleStage.Name(feature.lifecycle_stage)
        is_deprecated = feature.deprecated or stage in _DEPRECATED_STAGES
        if is_deprecated and not (with_deprecated and type_name in kinds):
            continue
        if feature.name in specs:
            raise ConfigError(f"{source} has the feature '{feature.name}' twice. Remove one.")
        if type_name not in kinds:
            raise ConfigError(
                f"{source} gives '{feature.name}' the type {type_name}; "
                "expected BYTES, FLOAT or INT."
            )
        specs[feature.name] = FeatureSpec(feature.name, kinds[type_name], *_extent(feature))
    if not specs:
        raise ConfigError(
            f"{source} has only deprecated features. "
            "Remove `deprecated` and `lifecycle_stage` from those that you use."
        )
    return tuple(specs.values())


def schema_text(specs: Iterable[FeatureSpec]) -> str:
    """The content of a schema.pbtxt."""
    from google.protobuf import text_format
    from tensorflow_metadata.proto.v0 import schema_pb2

    schema = schema_pb2.Schema()
    for spec in specs:
        feature = schema.feature.add(name=spec.name, type=_TYPE_NAMES[spec.kind])
        if spec.shape is not None:
            feature.shape.SetInParent()
            for size in spec.shape:
                feature.shape.dim.add(size=size)
        elif spec.count is not None:
            # Unlike a shape, this does not claim that every record has the feature.
            feature.value_count.min = feature.value_count.max = spec.count
    return str(text_format.MessageToString(schema))


def _parse(path: str | os.PathLike[str] | Location, key: str) -> Any:
    from google.protobuf import text_format
    from tensorflow_metadata.proto.v0 import schema_pb2

    file = path if isinstance(path, Location) else Location.of(path)
    try:
        return text_format.Parse(file.read_bytes().decode("utf-8-sig"), schema_pb2.Schema())
    except OSError as error:
        raise ConfigError(f"{key}: cannot read {file} ({error}). Check the path.") from None
    except (text_format.ParseError, UnicodeError) as error:
        raise ConfigError(
            f"{key}: {file} is not a tensorflow-metadata schema in text form ({str(error)[:200]})."
        ) from None


def _extent(feature: Any) -> tuple[int | None, tuple[int, ...] | None]:
    """A spec's count and shape."""
    if feature.HasField("shape"):
        shape = tuple(dim.size for dim in feature.shape.dim)
        if all(size > 0 for size in shape):
            return math.prod(shape), None if len(shape) == 1 else shape
    bounds = feature.value_count
    return bounds.max if bounds.min == bounds.max > 0 else None, None
