"""Texts as 64-bit numbers, which cost a fraction as much to send, join and group."""

import numpy as np
import pyarrow as pa
from numba import njit

from flowdrift.compiled import cached
from flowdrift.policy.context.timeline import flags


def digests(texts: pa.Array) -> pa.Array:
    """NULL stays NULL. In a task of a million, two texts share one with a chance of 3 in 10^8."""
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    hashes = _fnv(ends, np.frombuffer(data or b"", np.uint8))
    return pa.array(hashes, mask=flags(texts.is_null()) if texts.null_count else None)


@cached
@njit(nogil=True)
def _fnv(ends: np.ndarray, data: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(ends) - 1, np.uint64)
    for row in range(len(hashes)):
        value = np.uint64(0xCBF29CE484222325)
        for place in range(ends[row], ends[row + 1]):
            value = (value ^ np.uint64(data[place])) * np.uint64(0x100000001B3)
        hashes[row] = value
    return hashes
