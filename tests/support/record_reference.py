"""An independent reader of TFRecords: plain Python for the framing, and protobuf's own parser."""

import struct
from dataclasses import dataclass

import tensorflow as tf
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from tests.support.example_records import checksum

NO_LIST = "no list"  # for a feature list that is more than a list of values
_GROUP = 3  # a wire type that protobuf has dropped, and that our decoder refuses

# A SequenceExample whose features are left as bytes, since only those asked for need be sound.
# `Parts` is a Feature that keeps the lists which a later one replaces, to find groups in them.
_OUTLINE = """
    name: "outline.proto"
    message_type { name: "Entry"
        field { name: "keys" number: 1 label: LABEL_REPEATED type: TYPE_BYTES }
        field { name: "values" number: 2 label: LABEL_REPEATED type: TYPE_BYTES } }
    message_type { name: "Map"
        field { name: "entries" number: 1 label: LABEL_REPEATED type_name: "Entry" } }
    message_type { name: "Record"
        field { name: "context" number: 1 label: LABEL_OPTIONAL type_name: "Map" }
        field { name: "lists" number: 2 label: LABEL_OPTIONAL type_name: "Map" } }
    message_type { name: "Any" }
    message_type { name: "Parts"
        field { name: "bytes" number: 1 label: LABEL_REPEATED type_name: "Any" }
        field { name: "floats" number: 2 label: LABEL_REPEATED type_name: "Any" }
        field { name: "integers" number: 3 label: LABEL_REPEATED type_name: "Any" } }
    message_type { name: "Steps"
        field { name: "steps" number: 1 label: LABEL_REPEATED type_name: "Parts" } }
"""
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(text_format.Parse(_OUTLINE, descriptor_pb2.FileDescriptorProto()))
_Outline, _Parts, _Steps = (
    message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))
    for name in ("Record", "Parts", "Steps")
)


@dataclass(frozen=True)
class Parsed:
    features: dict  # {name: (kind or None, values)}, or NO_LIST for a name
    sequences: set  # the names of those that are feature lists
    may_be_refused: bool  # it holds a group


def frames(content, most_bytes):
    """[(offset, payload, or None if its checksum is wrong)], where they end, and why."""
    found, at = [], 0
    while at < len(content):
        if len(content) < at + 12:
            return found, at, "cut"
        if checksum(content[at : at + 8]) != content[at + 8 : at + 12]:
            return found, at, "checksum"
        (size,) = struct.unpack_from("<Q", content, at)
        if size > most_bytes:
            return found, at, "long"
        if len(content) < at + size + 16:
            return found, at, "cut"
        payload, stored = content[at + 12 :][:size], content[at + 12 + size :][:4]
        found.append((at, payload if checksum(payload) == stored else None))
        at += size + 16
    return found, at, "end"


def parse(payload, names=None):
    """The named features, by default all. None if the record is to be refused."""
    try:
        outline = _Outline.FromString(payload)
        context, lists = (_by_name(part, names) for part in (outline.context, outline.lists))
        plain = {n: tf.train.Feature.FromString(v) for n, v in context.items() if n not in lists}
        stepped = {n: tf.train.FeatureList.FromString(value) for n, value in lists.items()}
    except DecodeError:
        return None
    features = {name: _values(feature) for name, feature in plain.items()}
    features |= {n: NO_LIST if n in context else _of_steps(steps) for n, steps in stepped.items()}
    parts = [_Parts.FromString(context[name]) for name in plain]
    parts += map(_Steps.FromString, lists.values())
    return Parsed(features, set(lists), any(map(_has_group, (outline, *parts))))


def _by_name(part, names):
    found = {}
    for entry in part.entries:
        if len(entry.keys) > 1 or len(entry.values) > 1 or len(UnknownFieldSet(entry)):
            raise DecodeError("parsers differ on such an entry")
        name = b"".join(entry.keys).decode(errors="surrogateescape")
        if names is None or name in names:
            found[name] = b"".join(entry.values)
    return found


def _values(feature):
    held = feature.WhichOneof("kind")
    return (held.removesuffix("_list"), list(getattr(feature, held).value)) if held else (None, [])


def _of_steps(feature_list):
    steps = list(map(_values, feature_list.feature))
    if any(len(values) != 1 or kind != steps[0][0] for kind, values in steps):
        return NO_LIST
    return steps[0][0] if steps else None, [values[0] for _, values in steps]


def _has_group(message):
    if any(field.wire_type == _GROUP for field in UnknownFieldSet(message)):
        return True
    held = (value for field, value in message.ListFields() if field.message_type)
    return any(_has_group(one) for v in held for one in ([v] if isinstance(v, Message) else v))
