"""The compiled encoder of `tf.train.Example` records, for any columns.

protobuf needs a Python call for each feature of each row, which takes about 15 times as long.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranking.core.errors import DataError
from ranking.core.features import offsets_of
from ranking.core.kernels.jit import kernel
from ranking.data.formats.arrow_cells import TEXT_TYPES, is_list, unwrapped
from ranking.data.formats.feature_spec import BYTES, FLOAT, INT64
from ranking.data.formats.tfrecord.example_fields import ABSENT
from ranking.data.formats.tfrecord.framing import (
    FOOTER_BYTES,
    HEADER_BYTES,
    MAX_RECORD_BYTES,
    masked_crc,
)

_LEFT_OUT = -1
_SLICE_BYTES = 2 << 20  # so that the working arrays stay small, whatever the table


@dataclass(frozen=True)
class FeatureLists:
    """A column as one flat list for each row."""

    kind: int  # ABSENT for a column of Arrow's null type
    counts: np.ndarray  # int64 [N], negative for a null
    values: pa.Array


def encode_examples(table: pa.Table) -> bytes:
    """One framed record for each row. A null leaves its feature out of the record."""
    if not table.num_columns:
        return b""
    rows = max(1, table.num_rows * _SLICE_BYTES // max(1, table.nbytes))
    return b"".join(_encode(table.slice(start, rows)) for start in range(0, table.num_rows, rows))


def feature_lists(name: str, column: pa.ChunkedArray) -> FeatureLists:
    values = unwrapped(column.chunk(0) if column.num_chunks == 1 else column.combine_chunks())
    is_null = values.is_null().to_numpy(zero_copy_only=False)
    if is_list(values.type):
        counts = pc.list_value_length(values).fill_null(0).to_numpy().astype(np.int64)
        values = unwrapped(values.flatten())
    else:
        counts, values = np.ones(len(values), np.int64), values.drop_null()
    while pa.types.is_fixed_size_list(values.type) and not values.null_count:
        counts, values = counts * values.type.list_size, unwrapped(values.flatten())
    if values.null_count:
        raise DataError(
            f"column '{name}' has a null inside a list, which a TFRecord cannot hold. "
            "Fill such values, or take them out."
        )
    counts[is_null] = _LEFT_OUT
    kind = _feature_kind(values.type)
    if kind is None:
        raise DataError(
            f"column '{name}' has the type {column.type}; a TFRecord holds numbers, text and "
            "flat lists of them. Convert the column, or drop it."
        )
    if pa.types.is_uint64(values.type) and (pc.max(values).as_py() or 0) >= 2**63:
        raise DataError(f"column '{name}' has the value {pc.max(values)}, too large for an int64.")
    return FeatureLists(kind, counts, values)


def _feature_kind(type_: pa.DataType) -> int | None:
    if pa.types.is_integer(type_) or pa.types.is_boolean(type_):
        return INT64
    if pa.types.is_floating(type_):
        return FLOAT
    if type_ in TEXT_TYPES:
        return BYTES
    return ABSENT if pa.types.is_null(type_) else None


def _encode(table: pa.Table) -> bytes:
    names = table.column_names
    columns = [feature_lists(*named) for named in zip(names, table.columns, strict=True)]
    # Names, then all the strings, lie in one pool. A string's value is its start << 32 | size.
    pool = [np.frombuffer(name.encode(), np.uint8) for name in names]
    key_offsets = offsets_of(tuple(map(len, pool)))
    pooled, values = int(key_offsets[-1]), []
    for column in columns:
        if column.kind == BYTES and len(column.values):
            strings = column.values.cast(pa.large_binary())
            _, offsets, content = strings.buffers()
            bounds = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
            values.append((bounds[:-1] - bounds[0] + pooled) << 32 | np.diff(bounds))
            pool.append(np.frombuffer(content or b"", np.uint8)[bounds[0] : bounds[-1]])
            pooled += len(pool[-1])
        elif column.kind == FLOAT:
            with np.errstate(over="ignore"):
                values.append(column.values.to_numpy().astype(np.float32).view(np.uint32))
        else:
            values.append(column.values.to_numpy(zero_copy_only=False).astype(np.int64))
    kinds = np.array([column.kind for column in columns], np.int64)
    counts = np.stack([column.counts for column in columns], axis=1)
    counts[:, kinds == ABSENT] = _LEFT_OUT
    layout = (key_offsets, kinds, counts, offsets_of(tuple(map(len, values))))
    flat = np.concatenate(values, dtype=np.int64)
    list_sizes, body_sizes = _measure(*layout, flat)
    record_sizes = _field_sizes(body_sizes)
    if pooled >= 2**31 or record_sizes.max() > MAX_RECORD_BYTES:
        raise DataError(
            f"a row is too large for a record, whose limit is {MAX_RECORD_BYTES >> 20} MiB."
        )
    out = np.empty(record_sizes.sum() + table.num_rows * (HEADER_BYTES + FOOTER_BYTES), np.uint8)
    _write_records(*layout, flat, np.concatenate(pool), list_sizes, body_sizes, out)
    return out.tobytes()


@kernel()
def _varint_size(value: int) -> int:
    if value < 0:
        return 10
    size = 1
    while value > 127:
        value, size = value >> 7, size + 1
    return size


@kernel()
def _field_size(content: int) -> int:
    return 1 + _varint_size(content) + content


@kernel()
def _field_sizes(contents: np.ndarray) -> np.ndarray:
    sizes = np.empty_like(contents)
    for index in range(len(contents)):
        sizes[index] = _field_size(contents[index])
    return sizes


@kernel()
def _nested_sizes(kind: int, items: int, key: int) -> tuple[int, int, int]:
    """The sizes of a list message, its `Feature` and its map entry, from that of its items."""
    message = items if kind == BYTES or not items else _field_size(items)  # numbers are packed
    feature = _field_size(message)
    return message, feature, _field_size(key) + _field_size(feature)


@kernel()
def _measure(
    key_offsets: np.ndarray,
    kinds: np.ndarray,
    counts: np.ndarray,
    first_values: np.ndarray,
    values: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The bytes that each list's items take [N, K], and each record's `Features` [N]."""
    list_sizes, body_sizes = np.zeros_like(counts), np.zeros(len(counts), np.int64)
    next_values = first_values.copy()
    for row in range(len(counts)):
        for feature in range(len(kinds)):
            kind, count, first = kinds[feature], counts[row, feature], next_values[feature]
            if count == _LEFT_OUT:
                continue
            next_values[feature] += count
            items = 0
            for index in range(first, first + count):
                value = values[np.uintp(index)]
                if kind == BYTES:
                    items += _field_size(value & 0xFFFFFFFF)
                else:
                    items += 4 if kind == FLOAT else _varint_size(value)
            list_sizes[row, feature] = items
            key = key_offsets[feature + 1] - key_offsets[feature]
            body_sizes[row] += _field_size(_nested_sizes(kind, items, key)[2])
    return list_sizes, body_sizes


@kernel(_nrt=False)
def _put_varint(out: np.ndarray, position: int, value: int) -> int:
    rest = np.uint64(value)
    while rest > np.uint64(127):
        out[np.uintp(position)] = rest & np.uint64(127) | np.uint64(128)
        rest, position = rest >> np.uint64(7), position + 1
    out[np.uintp(position)] = rest
    return position + 1


@kernel(_nrt=False)
def _put_uint32(out: np.ndarray, position: int, value: int) -> int:
    for byte in range(4):
        out[np.uintp(position + byte)] = value >> 8 * byte & 255
    return position + 4


@kernel(_nrt=False)
def _open_field(out: np.ndarray, position: int, number: int, size: int) -> int:
    out[np.uintp(position)] = number << 3 | 2
    return _put_varint(out, position + 1, size)


@kernel(_nrt=False)
def _put_string(out: np.ndarray, position: int, pool: np.ndarray, start: int, size: int) -> int:
    position = _open_field(out, position, np.int64(1), size)
    for index in range(size):
        out[np.uintp(position + index)] = pool[np.uintp(start + index)]
    return position + size


@kernel()
def _write_records(
    key_offsets: np.ndarray,
    kinds: np.ndarray,
    counts: np.ndarray,
    first_values: np.ndarray,
    values: np.ndarray,
    pool: np.ndarray,
    list_sizes: np.ndarray,
    body_sizes: np.ndarray,
    out: np.ndarray,
) -> None:
    next_values = first_values.copy()
    at, one, two = np.int64(0), np.int64(1), np.int64(2)  # Numba compiles anew for each literal
    for row in range(len(counts)):
        at = _put_uint32(out, at, _field_size(body_sizes[row]))
        at = _put_uint32(out, at, np.int64(0))
        start = _put_uint32(out, at, masked_crc(out, at - 8, at))
        at = _open_field(out, start, one, body_sizes[row])
        for feature in range(len(kinds)):
            kind, count, first = kinds[feature], counts[row, feature], next_values[feature]
            if count == _LEFT_OUT:
                continue
            next_values[feature] += count
            items, key = list_sizes[row, feature], key_offsets[feature + 1] - key_offsets[feature]
            message_size, feature_size, entry_size = _nested_sizes(kind, items, key)
            at = _open_field(out, at, one, entry_size)
            at = _put_string(out, at, pool, key_offsets[feature], key)
            at = _open_field(out, at, two, feature_size)
            at = _open_field(out, at, kind, message_size)
            if kind != BYTES and count:
                at = _open_field(out, at, one, items)
            for index in range(first, first + count):
                value = values[np.uintp(index)]
                if kind == BYTES:
                    at = _put_string(out, at, pool, value >> 32, value & 0xFFFFFFFF)
                elif kind == FLOAT:
                    at = _put_uint32(out, at, value)
                else:
                    at = _put_varint(out, at, value)
        at = _put_uint32(out, at, masked_crc(out, start, at))
