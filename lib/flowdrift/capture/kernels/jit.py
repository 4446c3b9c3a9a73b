"""How kernels are compiled and cached, and the byte helpers that they share."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

from flowdrift.tables.traffic import SEQUENCE_LENGTH, SKIP_REASONS

Function = TypeVar("Function", bound=Callable[..., Any])
Bytes = np.ndarray
Record = Any  # one element of a structured array, which kernels pass by reference

# Without Numba's runtime a kernel cannot allocate, and passing an array counts no references.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def _sources_digest() -> str:
    digest = hashlib.sha256(repr((SEQUENCE_LENGTH, list(SKIP_REASONS))).encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:12]


_DIGEST = _sources_digest()


def kernel(function: Function) -> Function:
    """Compile a function that other kernels call."""
    # Numba wants its runtime for returning a view, though the view then has no owner to count.
    options = _OPTIONS | {"_nrt": function.__annotations__["return"] is Bytes}
    compiler = numba.njit(boundscheck=True, no_cpython_wrapper=True, **options)
    return cast(Function, compiler(function))


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls, and cache it with all that it calls."""
    # Numba watches only the function's own file. The name picks the cache file, so with the
    # digest in it an edit to any kernel is noticed.
    function.__qualname__ += f"_{_DIGEST}"
    compiler = numba.njit(boundscheck=True, cache=True, nogil=True, **_OPTIONS)
    return cast(Function, compiler(function))


def new_record(layout: np.dtype) -> Record:
    return np.zeros(1, layout)[0]


def integers(*names: str) -> list[tuple[Any, ...]]:
    """Fields for a record layout. All are signed: Numba makes mixed signs a float."""
    return [(name, np.int64) for name in names]


@kernel
def u8(data: Bytes, at: int) -> int:
    return numba.int64(data[at])


@kernel
def u16(data: Bytes, at: int) -> int:
    return u8(data, at) << 8 | u8(data, at + 1)


@kernel
def u32(data: Bytes, at: int) -> int:
    return u16(data, at) << 16 | u16(data, at + 2)


@kernel
def u64(data: Bytes, at: int) -> int:
    return u32(data, at) << 32 | u32(data, at + 4)


@kernel
def put(data: Bytes, at: int, width: int, value: int) -> int:
    """Write a big-endian integer and return the offset after it."""
    for index in range(width):
        data[at + index] = value >> 8 * (width - 1 - index) & 0xFF
    return at + width


@numba.njit(boundscheck=False, **_OPTIONS)
def copy(target: Bytes, to: int, source: Bytes, at: int, count: int) -> int:
    """Copy bytes and return the offset after them. One check serves all, so the loop vectorises."""
    if min(to, at, count) < 0 or to + count > len(target) or at + count > len(source):
        raise IndexError("copy is out of bounds")
    target, source = target[to:], source[at:]
    for index in range(count):
        target[index] = source[index]
    return to + count
