"""Machine operations that let compiled decoders take 8 or 64 bytes at a time.

The caller keeps a load within its array. As with indexing, that is verified where Numba's bounds
checks are on. Words are little-endian, as on every machine that the frameworks run on.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

WORD_BYTES, SPAN_BYTES = 8, 64

_BYTE, _INT32, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_SPAN = ir.VectorType(_BYTE, SPAN_BYTES)


def _address(context: Any, builder: Any, kind: Any, array: Any, position: Any, size: Any) -> Any:
    data = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        for index in (position, builder.sub(builder.add(position, size), size.type(1))):
            cgutils.do_boundscheck(context, builder, index, data.nitems)
    return builder.gep(data.data, [position])


def _load(context: Any, builder: Any, signature: Any, arguments: Any, size: int) -> Any:
    """From the first two arguments: contiguous bytes, and a position in them."""
    data, position = arguments[:2]
    address = _address(context, builder, signature.args[0], data, position, position.type(size))
    loaded = _WORD if size == WORD_BYTES else _SPAN
    return builder.load(builder.bitcast(address, loaded.as_pointer()), align=1)


def _is_bytes(data: Any) -> bool:
    return bool(data.dtype == types.uint8 and data.ndim == 1 and data.layout == "C")


def _load_word(typing: Any, data: Any, position: Any) -> Any:
    """The 8 bytes at `position`, as a uint64."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load(context, builder, signature, arguments, WORD_BYTES)

    return (types.uint64(data, types.intp), build) if _is_bytes(data) else None


def _copy_bytes(typing: Any, source: Any, start: Any, target: Any, place: Any, size: Any) -> Any:
    """`target[place : place + size] = source[start : start + size]`, for a size above 0."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        count = arguments[4]
        origin = _address(context, builder, source, arguments[0], arguments[1], count)
        destination = _address(context, builder, target, arguments[2], arguments[3], count)
        cgutils.raw_memcpy(builder, destination, origin, count, 1)
        return context.get_dummy_value()

    signature = types.none(source, types.intp, target, types.intp, types.intp)
    return (signature, build) if _is_bytes(source) and _is_bytes(target) else None


def _copy_from_address(typing: Any, address: Any, target: Any, place: Any, size: Any) -> Any:
    """As `copy_bytes`, for more sources than could be arguments. Only `target` is checked."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        origin, count = builder.inttoptr(arguments[0], _BYTE.as_pointer()), arguments[3]
        destination = _address(context, builder, target, arguments[1], arguments[2], count)
        cgutils.raw_memcpy(builder, destination, origin, count, 1)
        return context.get_dummy_value()

    signature = types.none(types.intp, target, types.intp, types.intp)
    return (signature, build) if _is_bytes(target) else None


def _comparison(operator: str) -> Any:
    def compare(typing: Any, data: Any, position: Any, byte: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            span = _load(context, builder, signature, arguments, SPAN_BYTES)
            first = builder.insert_element(_SPAN(None), arguments[2], _INT32(0))
            repeated = builder.shuffle_vector(first, first, ir.VectorType(_INT32, SPAN_BYTES)(None))
            return builder.bitcast(builder.icmp_unsigned(operator, span, repeated), _WORD)

        return (types.uint64(data, types.intp, types.uint8), build) if _is_bytes(data) else None

    return intrinsic(compare)


def _count_ones(typing: Any, bits: Any) -> Any:
    return types.intp(types.uint64), lambda context, builder, _, values: builder.ctpop(values[0])


def _lowest_one(typing: Any, bits: Any) -> Any:
    """Its position, or 64 if there is none."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.intp(types.uint64), build


def _crc_instruction(context: Any) -> str | None:
    """Of the processor that the code is compiled for, which is also part of its cache key."""
    triple, _, features = context.codegen().magic_tuple()
    if triple.startswith("x86_64") and "+crc32" in features.split(","):
        return "llvm.x86.sse42.crc32.64.64"
    if triple.startswith(("aarch64", "arm64")) and "+crc" in features.split(","):
        return "llvm.aarch64.crc32cx"
    return None


def _has_crc_word(typing: Any) -> Any:
    return types.boolean(), lambda context, *_: ir.IntType(1)(bool(_crc_instruction(context)))


def _crc_word(typing: Any, crc: Any, word: Any) -> Any:
    """A CRC32C remainder after 8 more bytes. Only where `has_crc_word()`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = _crc_instruction(context)
        if name is None:
            return _WORD(0)
        state = _WORD if "x86" in name else _INT32
        function_type = ir.FunctionType(state, [state, _WORD])
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        result = builder.call(function, [builder.trunc(arguments[0], state), arguments[1]])
        return builder.zext(result, _WORD)

    return types.int64(types.int64, types.uint64), build


load_word: Any = intrinsic(_load_word)
copy_bytes: Any = intrinsic(_copy_bytes)
copy_from_address: Any = intrinsic(_copy_from_address)
# (data, position, byte): bit i says how byte `position + i` compares, for 64 bytes.
bytes_equal: Any = _comparison("==")
bytes_below: Any = _comparison("<")
count_ones: Any = intrinsic(_count_ones)
lowest_one: Any = intrinsic(_lowest_one)
has_crc_word: Any = intrinsic(_has_crc_word)
crc_word: Any = intrinsic(_crc_word)
