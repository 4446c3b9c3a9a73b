"""How kernels are compiled and cached, and the byte helpers that they share."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from flowdrift.compiled import cached
from flowdrift.tables.traffic import SEQUENCE_LENGTH, SKIP_REASONS

Function = TypeVar("Function", bound=Callable[..., Any])
Bytes = np.ndarray
Record = Any  # one element of a structured array, which kernels pass by reference

# Casts inside kernels. On a constant they also keep Numba from compiling a callee for each value.
int64: Any = numba.int64
uint64: Any = numba.uint64
boolean: Any = numba.boolean

_OPTIONS: dict[str, Any] = {"boundscheck": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def _sources_digest() -> str:
    digest = hashlib.sha256(repr((SEQUENCE_LENGTH, list(SKIP_REASONS))).encode())
    folder = Path(__file__).parent
    for source in [*sorted(folder.glob("*.py")), folder.parent / "note_layout.py"]:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:12]


_DIGEST = _sources_digest()


def _compile(function: Function, **options: Any) -> Function:
    # Without Numba's runtime a kernel cannot allocate, and passing an array counts no references.
    # Numba insists on it for returning a view, though the view then has no owner to count.
    returns_view = function.__annotations__["return"] is Bytes
    options = _OPTIONS | {"_nrt": returns_view} | options
    return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    """Compile a function that other kernels call."""
    return _compile(function, no_cpython_wrapper=True)


def inlined(function: Function) -> Function:
    """A kernel on the path of every packet, where passing its arrays would cost more than it."""
    return _compile(function, no_cpython_wrapper=True, forceinline=True)


def _self_checking(function: Function) -> Function:
    """For helpers in which one check of their own covers several bytes."""
    return _compile(function, no_cpython_wrapper=True, boundscheck=False)


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls, and cache it with all that it calls."""
    # Numba watches only the function's own file. The name picks the cache file, so with the
    # digest in it an edit to any kernel is noticed.
    function.__qualname__ += f"_{_DIGEST}"
    return cached(_compile(function, nogil=True))


def new_record(layout: np.dtype) -> Record:
    return np.zeros(1, layout)[0]


def integers(*names: str) -> list[tuple[Any, ...]]:
    """Fields for a record layout. All are signed: Numba makes mixed signs a float."""
    return [(name, np.int64) for name in names]


def _big_endian_reader(width: int) -> Callable[[Bytes, int], int]:
    @_self_checking
    def read(data: Bytes, at: int) -> int:
        if at < 0 or at + width > len(data):
            raise IndexError("read is out of bounds")
        value = 0
        for index in range(width):
            value = value << 8 | int64(data[uint64(at + index)])
        return value

    return read


u8, u16, u32, u64 = map(_big_endian_reader, (1, 2, 4, 8))


def _type_prefetch(_context: Any, _address: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        line = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        builder.call(function, [line, *map(cgutils.int32_t, (0, 3, 1))])  # to read, L1, data

    return numba.void(numba.int64), generate


_prefetch_line: Any = intrinsic(_type_prefetch)


@inlined
def prefetch(data: Bytes, at: int) -> None:
    """Ask for two cache lines that will be read soon. They need not lie within `data`."""
    _prefetch_line(int64(data.ctypes.data) + at)
    _prefetch_line(int64(data.ctypes.data) + at + 64)


@kernel
def put(data: Bytes, at: int, width: int, value: int) -> int:
    """Write a big-endian integer and return the offset after it."""
    for index in range(width):
        data[at + index] = value >> 8 * (width - 1 - index) & 0xFF
    return at + width


@_self_checking
def copy(target: Bytes, to: int, source: Bytes, at: int, count: int) -> int:
    """Copy bytes and return the offset after them."""
    if min(to, at, count) < 0 or to + count > len(target) or at + count > len(source):
        raise IndexError("copy is out of bounds")
    target, source = target[to:], source[at:]
    for index in range(count):
        target[index] = source[index]
    return to + count
