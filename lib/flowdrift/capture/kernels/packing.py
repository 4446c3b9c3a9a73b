"""Parts as bytes: for the shuffle, and with no address, name or sample for `flows.meter_state`.

Warehouses keep these bytes, so a change to the format needs a new FORMAT and a reader for the old.
A packed part is its length in four bytes, then zigzag varints and runs of bytes in the order
that `pack` writes them.
"""

import numpy as np

from flowdrift.capture.kernels.jit import (
    Bytes,
    Record,
    copy,
    entry_point,
    int64,
    integers,
    kernel,
    put,
    u8,
    u32,
    uint64,
)
from flowdrift.capture.kernels.parts import NEVER, NO_CONTEXT, clear, seq_distance

FORMAT = 2
STORED = 0  # the `order` of a part that comes from a table; those from captures count up from 1
PIECE_SHIFT = 36  # an `order` has the number of its piece above this many bits
MAX_BYTES_WITHOUT_SAMPLES = 2_048

INDEX = np.dtype(
    [
        *integers("at", "hash", "first", "duration", "order"),
        # The rest is for parts that share their endpoints with others; see tracks.py.
        *integers("rank", "opening", "track", "has_rivals", "is_tied"),
        *((name, np.int64, 2) for name in ("contexts", "firsts", "lasts", "packets", "bytes")),
        *((name, np.int64, 2) for name in ("repeated_packets", "repeated_bytes")),
    ]
)


@kernel
def _write(data: Bytes, at: int, value: int) -> int:
    rest = uint64(value << 1 ^ value >> 63)
    while rest > uint64(0x7F):
        data[at] = int64(rest) & 0x7F | 0x80
        rest >>= uint64(7)
        at += 1
    data[at] = rest
    return at + 1


@kernel
def _read(data: Bytes, at: int) -> tuple[int, int]:
    word, shift = uint64(0), uint64(0)
    while True:
        byte = u8(data, at)
        at += 1
        word |= uint64(byte & 0x7F) << shift
        shift += uint64(7)
        if byte < 0x80:
            return int64(word >> uint64(1)) ^ -(int64(word) & 1), at


@kernel
def _write_bytes(data: Bytes, at: int, heap: Bytes, start: int, size: int) -> int:
    return copy(data, _write(data, at, size), heap, start, size)


@kernel
def _read_bytes(data: Bytes, at: int) -> tuple[int, int, int]:
    size, at = _read(data, at)
    return at, size, at + size


@kernel
def _write_time(data: Bytes, at: int, time: int, first: int) -> int:
    return _write(data, at, -1 if time == NEVER else time - first)


@kernel
def _read_time(data: Bytes, at: int, first: int) -> tuple[int, int]:
    delay, at = _read(data, at)
    return (NEVER if delay < 0 else first + delay), at


@kernel
def pack(data: Bytes, start: int, part: Record, payloads: np.ndarray, heap: Bytes) -> int:
    """Write a part and return the offset after it. A STORED one leaves out what is private."""
    at, first = start + 4, part.first
    for value in (int64(FORMAT), part.endpoints_hash, first, part.last - first, part.order):
        at = _write(data, at, value)
    for word in range(4 if part.order == STORED else 0, 5):
        at = _write(data, at, part.endpoints[word])
    for side in range(2):
        at = _write(data, _write(data, at, part.packets[side]), part.bytes[side])
        at = _write(data, at, part.first_seqs[side])
        at = _write(data, at, part.last_seqs[side] - part.first_seqs[side])
    for value in (part.truncated, part.first_side, part.opener, part.isn, part.hello_side):
        at = _write(data, at, value)
    for time in (part.syn_time, part.closed_time, part.hello_time):
        at = _write_time(data, at, time, first)
    at = _write_bytes(data, at, heap, part.name_at, part.name_size * (part.order != STORED))
    at = _write_bytes(data, at, heap, part.dpi_at, part.dpi_size)
    for side in range(2):
        if part.packets[side]:
            at = _write(data, at, part.firsts[side] - first)
            at = _write(data, _write(data, at, part.last - part.lasts[side]), part.contexts[side])
    if part.order != STORED:
        at = _write(data, at, part.rank)
        for word in range(4):
            at = _write(data, at, part.softwire[word])

    at = _write(data, at, part.payloads)
    time, next_seq, other_next_seq, side = first, 0, 0, 0
    for payload in payloads[: part.payloads]:
        if payload.side != side:
            next_seq, other_next_seq, side = other_next_seq, next_seq, 1 - side
        at = _write(data, at, payload.time - time)
        at = _write(data, at, int64(payload.size) << 3 | payload.kind << 1 | side)
        at = _write(data, at, seq_distance(payload.seq, next_seq))
        if part.order != STORED:
            at = _write_bytes(data, at, heap, payload.sample_at, payload.sample_size)
        time, next_seq = payload.time, int64(payload.seq) + payload.size
    put(data, start, 4, at - start)
    return at


@kernel
def _unpack_head(data: Bytes, start: int) -> tuple[int, int, int, int, int]:
    version, at = _read(data, start + 4)
    if not 1 <= version <= FORMAT:
        raise ValueError("a flow's meter_state is of an unknown format")
    endpoints_hash, at = _read(data, at)
    first, at = _read(data, at)
    duration, at = _read(data, at)
    order, at = _read(data, at)
    return endpoints_hash, first, duration, order, at


@kernel
def unpack(data: Bytes, start: int, part: Record, payloads: np.ndarray) -> None:
    """Read a part. Its name and samples stay where they are, so `data` becomes its heap."""
    part.endpoints_hash, first, duration, part.order, at = _unpack_head(data, start)
    clear(part, first, int64(0))
    part.last = first + duration
    for word in range(4 if part.order == STORED else 0, 5):
        part.endpoints[word], at = _read(data, at)
    for side in range(2):
        part.packets[side], at = _read(data, at)
        part.bytes[side], at = _read(data, at)
        part.first_seqs[side], at = _read(data, at)
        advance, at = _read(data, at)
        part.last_seqs[side] = part.first_seqs[side] + advance
    part.truncated, at = _read(data, at)
    part.first_side, at = _read(data, at)
    part.opener, at = _read(data, at)
    part.isn, at = _read(data, at)
    part.hello_side, at = _read(data, at)
    part.syn_time, at = _read_time(data, at, first)
    part.closed_time, at = _read_time(data, at, first)
    part.hello_time, at = _read_time(data, at, first)
    part.name_at, part.name_size, at = _read_bytes(data, at)
    part.dpi_at, part.dpi_size, at = _read_bytes(data, at)
    for side in range(2):
        late, early, context = 0, 0, NO_CONTEXT  # format 1 has none of these
        if part.packets[side] and _read(data, start + 4)[0] > 1:
            late, at = _read(data, at)
            early, at = _read(data, at)
            context, at = _read(data, at)
        if part.packets[side]:
            part.firsts[side], part.lasts[side] = first + late, part.last - early
            part.contexts[side] = context
    if part.order == STORED:
        part.name_size = 0
    else:
        part.rank, at = _read(data, at)
        for word in range(4):
            part.softwire[word], at = _read(data, at)

    part.payloads, at = _read(data, at)
    time, next_seq, other_next_seq, side = first, 0, 0, 0
    for payload in payloads[: part.payloads]:
        gap, at = _read(data, at)
        described, at = _read(data, at)
        jump, at = _read(data, at)
        if described & 1 != side:
            next_seq, other_next_seq, side = other_next_seq, next_seq, 1 - side
        time += gap
        payload.time, payload.seq = time, next_seq + jump & 0xFFFFFFFF
        payload.size, payload.kind, payload.side = described >> 3, described >> 1 & 3, side
        payload.sample_at = payload.sample_size = 0
        if part.order != STORED:
            payload.sample_at, payload.sample_size, at = _read_bytes(data, at)
        next_seq = int64(payload.seq) + payload.size


@entry_point
def index_parts(data: Bytes, index: np.ndarray) -> int:
    """Count the parts that lie end to end in `data`, and describe as many as `index` holds."""
    count = at = 0
    while at < len(data):
        if count < len(index):
            entry = index[count]
            entry.hash, entry.first, entry.duration, entry.order, _ = _unpack_head(data, at)
            entry.at = at
        at += max(4, u32(data, at))
        count += 1
    return count
