"""Sixteen float32 values as one value in Numba kernels.

Numba vectorizes only long loops, and a table's row is short. LLVM maps these operations to whatever
registers the processor has. Arrays are flat, and `left` is the number of values to the row's end.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

LANES = 16

intrinsic: Callable[[Any], Any] = extending.intrinsic  # its callers omit the first argument

_FLOAT, _INT, _INDEX = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_FLOATS = ir.VectorType(_FLOAT, LANES)
_ALIGNMENT = 4


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name="float32x16")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


_VECTOR = _Vector()


def _call(builder: Any, name: str, returns: Any, arguments: Sequence[Any], **flags: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, arguments, **flags)


def _repeated(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_INT, LANES)(None))


def _access(context: Any, builder: Any, kind: Any, arguments: Sequence[Any]) -> tuple[Any, ...]:
    """From (array, at, left): the address, whether all lanes are used, and which are."""
    array, (at, left) = context.make_array(kind)(context, builder, arguments[0]), arguments[1:3]
    is_whole = builder.icmp_signed(">=", left, _INDEX(LANES))
    count = builder.select(is_whole, _INDEX(LANES), left)
    if context.enable_boundscheck:
        last = builder.add(at, builder.sub(count, _INDEX(1)))
        for index in (at, last):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    lanes = ir.VectorType(_INT, LANES)(list(range(LANES)))
    mask = builder.icmp_signed("<", lanes, _repeated(builder, builder.trunc(count, _INT)))
    return builder.bitcast(builder.gep(array.data, [at]), _FLOATS.as_pointer()), is_whole, mask


@intrinsic
def load(typing: Any, array: Any, at: Any, left: Any) -> Any:
    """With zeros in the lanes past `left`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, is_whole, mask = _access(context, builder, array, arguments)
        result = cgutils.alloca_once(builder, _FLOATS)
        with builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:  # masks are slow on some processors
                builder.store(builder.load(address, align=_ALIGNMENT), result)
            with partial:
                masked = address, _INT(_ALIGNMENT), mask, _FLOATS(None)
                builder.store(_call(builder, "masked.load.v16f32.p0", _FLOATS, masked), result)
        return builder.load(result)

    return _VECTOR(array, types.intp, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, at: Any, left: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, is_whole, mask = _access(context, builder, array, arguments)
        with builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                builder.store(arguments[3], address, align=_ALIGNMENT)
            with partial:
                masked = arguments[3], address, _INT(_ALIGNMENT), mask
                _call(builder, "masked.store.v16f32.p0", ir.VoidType(), masked)
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp, _VECTOR), generate


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Only a hint, so `at` may lie anywhere."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        _call(builder, "prefetch.p0", ir.VoidType(), (address, _INT(0), _INT(3), _INT(1)))
        return context.get_dummy_value()

    return types.none(array, types.intp), generate


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    return _VECTOR(types.float32), lambda _, builder, __, given: _repeated(builder, given[0])


@intrinsic
def sqrt(typing: Any, vector: Any) -> Any:
    return _VECTOR(_VECTOR), lambda _, builder, __, v: _call(builder, "sqrt.v16f32", _FLOATS, v)


@intrinsic
def sum_lanes(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        terms = _FLOAT(-0.0), arguments[0]
        return _call(builder, "vector.reduce.fadd.v16f32", _FLOAT, terms, fastmath=("reassoc",))

    return types.float32(_VECTOR), generate


def _define(instruction: str, *operators: Callable[..., Any]) -> None:
    @intrinsic
    def compute(typing: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=("contract",))

        return _VECTOR(_VECTOR, _VECTOR), generate

    def on_vectors(left: Any, right: Any) -> Any:
        def apply(left: Any, right: Any) -> Any:
            return compute(left, right)

        return apply if left == right == _VECTOR else None

    for function in operators:
        overload(function)(on_vectors)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub)
_define("fmul", operator.mul)
_define("fdiv", operator.truediv)
