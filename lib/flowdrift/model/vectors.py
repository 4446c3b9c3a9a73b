"""A value for Numba kernels that fills four of the CPU's vector registers with float32.

Numba vectorises a plain loop, but keeps its running sums in memory. These stay in registers.
LLVM maps them to whatever instructions the CPU has. Nothing here checks an array's bounds.
Numba's cache does not watch this file, so after changing it, touch the files of the kernels.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_jitable, register_model

# The features that Numba compiles for, and keys its cache by.
_CHOSEN = config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = get_host_cpu_features() if _CHOSEN is None else _CHOSEN
LANES = 64 if "+avx512f" in _FEATURES else 32
_instruction: Any = intrinsic  # its first parameter is Numba's own, which mypy cannot know
_IN_A_CACHE_LINE = 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("vector")


_VECTOR = _Vector()


@register_model(_Vector)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, _FLOATS)


def _address(context: Any, builder: Any, kind: types.Array, row: Any, start: Any) -> Any:
    data = context.make_array(kind)(context, builder, row).data
    return builder.bitcast(builder.gep(data, [start]), _FLOATS.as_pointer())


def _is_row(kind: types.Type) -> bool:
    return isinstance(kind, types.Array) and kind.dtype == types.float32 and kind.layout == "C"


@_instruction
def load(_: Any, row: Any, start: Any) -> Any:
    """row[start : start + LANES]"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, row, *values), align=4)

    return (_VECTOR(row, types.intp), emit) if _is_row(row) else None


@_instruction
def store(_: Any, row: Any, start: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, row, *values[:2]), align=4)

    return (types.void(row, types.intp, _VECTOR), emit) if _is_row(row) else None


def _spread(context: Any, builder: Any, kind: types.Type, value: Any) -> Any:
    if kind == _VECTOR:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))


@_instruction
def filled(_: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _spread(context, builder, number, values[0])

    return _VECTOR(number), emit


def _define(function: Callable[..., Any], instruction: str) -> None:
    """Let `function` take two vectors, or a vector and a number."""

    @_instruction
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(signature.args, values, strict=True)
            vectors = [_spread(context, builder, *pair) for pair in pairs]
            return getattr(builder, instruction)(*vectors, flags=["contract"])

        return _VECTOR(left, right), emit

    @overload(function)
    def on_vectors(left, right):  # type: ignore[no-untyped-def]  # Numba compares annotations
        return (lambda left, right: apply(left, right)) if _VECTOR in (left, right) else None


_define(operator.add, "fadd")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@_instruction
def where_greater(_: Any, left: Any, right: Any, chosen: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        vectors = [_spread(context, builder, *pair) for pair in pairs]
        return builder.select(builder.fcmp_ordered(">", *vectors[:2]), *vectors[2:])

    return _VECTOR(left, right, chosen, otherwise), emit


@register_jitable(inline="always")
def greater(left: Any, right: Any) -> Any:
    return where_greater(left, right, left, right)


@register_jitable(inline="always")
def lesser(left: Any, right: Any) -> Any:
    return where_greater(right, left, left, right)


@_instruction
def _fetch_line(_: Any, row: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        line = builder.bitcast(_address(context, builder, row, *values), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [line.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [line, *map(cgutils.int32_t, (0, 2, 1))])  # to read, L2, data

    return (types.void(row, types.intp), emit) if _is_row(row) else None


@register_jitable(inline="always")
def prefetch(row: np.ndarray, start: int, count: int) -> None:
    """Ask for values that will be read later, without waiting for them."""
    for offset in range(0, count, _IN_A_CACHE_LINE):
        _fetch_line(row, start + offset)


@_instruction
def _add_four(_: Any, row: Any, start: Any, source: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        four = ir.VectorType(ir.FloatType(), 4).as_pointer()
        target = builder.bitcast(_address(context, builder, row, *values[:2]), four)
        added = builder.bitcast(_address(context, builder, source, *values[2:]), four)
        total = builder.fadd(builder.load(target, align=4), builder.load(added, align=4))
        builder.store(total, target, align=4)

    return types.void(row, types.intp, source, types.intp), emit


@register_jitable(inline="always")
def add_to(row: np.ndarray, start: int, source: np.ndarray) -> None:
    """For a source too short for a vector, whose length is a multiple of 4."""
    for offset in range(0, len(source), 4):
        _add_four(row, start + offset, source, offset)
