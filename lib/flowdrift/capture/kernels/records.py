"""Finds the packet records in pcap and pcapng bytes, and the next sound one after damage."""

import numpy as np

from flowdrift.capture.kernels.hashes import mix
from flowdrift.capture.kernels.jit import (
    Bytes,
    Record,
    entry_point,
    inlined,
    int64,
    integers,
    kernel,
    prefetch,
    u8,
    u16,
    u32,
    u64,
    uint64,
)

MAX_PACKET_BYTES = 1 << 20
MAX_BLOCK_BYTES = 1 << 24
MAX_INTERFACES = 1024
NO_STAMP = -1
NO_LINK = -1

_MICROSECONDS = 1_000_000
_LAST_TIME = (1 << 32) * _MICROSECONDS
_NEAR_SECONDS = 40 * 86_400
_SECTION, _INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 0x0A0D0D0A, 1, 2, 3, 6
_BYTE_ORDER, _SWAPPED_BYTE_ORDER = 0x1A2B3C4D, 0x4D3C2B1A
# In place of a record's length:
_UNSOUND, _NEEDS_MORE = 0, -1
_MARKED_BYTES = 48  # within any snap length that is of use
_HIGHEST_DRAW = 2**63 - 1

RECORD = np.dtype(integers("at", "captured", "wire", "time", "link", "follows_damage"))
READER = np.dtype(
    [
        *integers("pcapng", "little_endian", "header_bytes", "ticks_per_second", "interfaces"),
        # Searching: for a piece's first record (which is no damage), or after damage.
        *integers("searching", "starting", "recent_seconds", "has_lost"),
        *integers("damaged_bytes", "damaged_places", "first_record", "first_damage"),
        ("links", np.int64, MAX_INTERFACES),
        ("resolutions", np.int64, MAX_INTERFACES),
        ("clock_offsets", np.int64, MAX_INTERFACES),
    ]
)


@inlined
def _half(data: Bytes, at: int, reader: Record) -> int:
    return u8(data, at + 1) << 8 | u8(data, at) if reader.little_endian else u16(data, at)


@inlined
def _word(data: Bytes, at: int, reader: Record) -> int:
    word = u32(data, at)
    swapped = word >> 24 | word >> 8 & 0xFF00 | word << 8 & 0xFF0000 | (word & 0xFF) << 24
    return swapped if reader.little_endian else word


@inlined
def _is_plausible(data: Bytes, at: int, reader: Record, seconds: int) -> bool:
    """Whether this could be a pcap record header, from near these seconds unless negative."""
    captured, wire = _word(data, at + 8, reader), _word(data, at + 12, reader)
    return (
        captured <= wire
        and 0 < wire <= MAX_PACKET_BYTES
        and _word(data, at + 4, reader) < reader.ticks_per_second
        and (seconds < 0 or abs(_word(data, at, reader) - seconds) < _NEAR_SECONDS)
    )


@inlined
def _pcap_length(data: Bytes, at: int, final: bool, reader: Record) -> int:
    """The length of the record here. One in doubt must be followed by plausible ones."""
    if at + reader.header_bytes > len(data):
        return _NEEDS_MORE
    length = reader.header_bytes + _word(data, at + 8, reader)
    witnesses = 0
    if reader.searching:
        if not _is_plausible(data, at, reader, reader.recent_seconds):
            return _UNSOUND
        witnesses = 3
    elif not _is_plausible(data, at, reader, NO_STAMP):
        # Some writers round the fraction up to a whole second, or understate the wire length.
        if not reader.header_bytes < length <= MAX_PACKET_BYTES:
            return _UNSOUND
        witnesses = 1
    following = at + length
    if following > len(data):
        return _NEEDS_MORE
    for _ in range(witnesses):
        if following + reader.header_bytes > len(data):
            return length if final else _NEEDS_MORE
        if not _is_plausible(data, following, reader, _word(data, at, reader)):
            return _UNSOUND
        following += reader.header_bytes + _word(data, following + 8, reader)
    return length


@inlined
def _read_pcap(data: Bytes, at: int, reader: Record, record: Record) -> None:
    seconds, fraction = _word(data, at, reader), _word(data, at + 4, reader)
    if reader.ticks_per_second != _MICROSECONDS:
        fraction //= 1000
    # One wild stamp must not mislead a later search, so a jump only makes the time unknown.
    is_near = reader.recent_seconds < 0 or abs(seconds - reader.recent_seconds) < _NEAR_SECONDS
    reader.recent_seconds = seconds if is_near else NO_STAMP
    record.time = seconds * _MICROSECONDS + fraction
    record.at = at + reader.header_bytes
    record.captured = _word(data, at + 8, reader)
    record.wire = max(_word(data, at + 12, reader), record.captured)
    record.link = reader.links[0]


@inlined
def _block_length(data: Bytes, at: int, reader: Record) -> int:
    if at + 12 > len(data):
        return _NEEDS_MORE
    kind = _word(data, at, reader)
    if kind == _SECTION:
        order = u32(data, at + 8)
        if order != _BYTE_ORDER and order != _SWAPPED_BYTE_ORDER:
            return _UNSOUND
        reader.little_endian = order == _SWAPPED_BYTE_ORDER
    elif reader.searching and not _INTERFACE <= kind <= _PACKET:
        return _UNSOUND
    length = _word(data, at + 4, reader)
    if length < 12 or length % 4 or length > MAX_BLOCK_BYTES:
        return _UNSOUND
    if at + length > len(data):
        return _NEEDS_MORE
    if _word(data, at + length - 4, reader) != length:
        return _UNSOUND
    if kind == _PACKET or kind == _OLD_PACKET:  # noqa: SIM109
        if length < 32 or _word(data, at + 20, reader) > min(length - 32, MAX_PACKET_BYTES):
            return _UNSOUND
    elif kind == _INTERFACE and length < 20:
        return _UNSOUND
    return length


@kernel
def _add_interface(block: Bytes, reader: Record) -> None:
    index = reader.interfaces
    if index == MAX_INTERFACES:
        return
    reader.interfaces += 1
    reader.links[index] = _half(block, 8, reader)
    reader.resolutions[index], reader.clock_offsets[index] = 6, 0
    at = 16
    while at + 8 <= len(block):
        code, size = _half(block, at, reader), _half(block, at + 2, reader)
        if code == 0 or at + 4 + size > len(block):
            break
        if code == 9 and size == 1:
            reader.resolutions[index] = u8(block, at + 4)
        elif code == 14 and size == 8:
            first, second = _word(block, at + 4, reader), _word(block, at + 8, reader)
            offset = second << 32 | first if reader.little_endian else first << 32 | second
            reader.clock_offsets[index] = max(-(1 << 33), min(offset, 1 << 33))
        at += 4 + (size + 3) // 4 * 4


@kernel
def _microseconds(ticks: int, resolution: int, clock_offset: int) -> int:
    """A tick is 10 ** -resolution seconds, or 2 ** -(resolution - 128) from 128 on."""
    if ticks < 0 or 18 < resolution < 128 or resolution > 190:
        return NO_STAMP
    time = ticks
    if resolution != 6:
        per_second = 10**resolution if resolution < 128 else 1 << resolution - 128
        seconds, rest = ticks // per_second, ticks % per_second
        coarsening = max(1, per_second >> 40)  # keeps the product below from overflowing
        fraction = rest // coarsening * _MICROSECONDS // (per_second // coarsening)
        time = min(seconds, 1 << 34) * _MICROSECONDS + fraction
    time = min(time, 4 * _LAST_TIME) + clock_offset * _MICROSECONDS
    return time if 0 <= time < _LAST_TIME else NO_STAMP


@inlined
def _read_block(data: Bytes, at: int, length: int, reader: Record, record: Record) -> bool:
    """Take in a block, and say whether it was a packet."""
    kind = _word(data, at, reader)
    if kind == _SECTION:
        reader.interfaces = 0
    elif kind == _INTERFACE:
        _add_interface(data[at : at + length], reader)
    if kind != _PACKET and kind != _OLD_PACKET and kind != _SIMPLE_PACKET:
        return False
    record.at, record.captured, record.wire = at, 0, 0
    record.time, record.link = NO_STAMP, NO_LINK
    if kind == _SIMPLE_PACKET:
        return True
    record.at, record.captured = at + 28, _word(data, at + 20, reader)
    record.wire = max(min(_word(data, at + 24, reader), MAX_PACKET_BYTES), record.captured)
    index = _word(data, at + 8, reader) if kind == _PACKET else _half(data, at + 8, reader)
    if index < reader.interfaces:
        ticks = _word(data, at + 12, reader) << 32 | _word(data, at + 16, reader)
        record.time = _microseconds(ticks, reader.resolutions[index], reader.clock_offsets[index])
        record.link = reader.links[index]
    return True


@entry_point
def find_records(
    data: Bytes, at: int, stop: int, base: int, final: bool, reader: Record, records: np.ndarray
) -> tuple[int, int]:
    """Fill `records` with those that begin in data[at:stop]. Return their count and where to go on.

    `base` is the offset of `data` in the file, and `final` says that the file ends with it.
    """
    count = 0
    while count < len(records) and at < min(stop, len(data)):
        if reader.pcapng:
            length = _block_length(data, at, reader)
        else:
            length = _pcap_length(data, at, final, reader)
        if length == _NEEDS_MORE and not final:
            break
        if length <= _UNSOUND:
            if not reader.searching:
                reader.searching = True
                reader.damaged_places += 1
                if reader.damaged_places == 1:
                    reader.first_damage = base + at
            reader.damaged_bytes += not reader.starting
            reader.has_lost = not reader.starting
            at += 1
            continue
        if reader.starting:
            reader.first_record = base + at
        reader.searching = reader.starting = False
        for ahead in range(2, 5):  # most bytes lie in packets of one length
            prefetch(data, at + ahead * length)
        is_packet = True
        if reader.pcapng:
            is_packet = _read_block(data, at, length, reader, records[count])
        else:
            _read_pcap(data, at, reader, records[count])
        if is_packet:
            records[count].follows_damage, reader.has_lost = reader.has_lost, False
            count += 1
        at += length
    return count, at


@entry_point
def summarise(
    data: Bytes, records: np.ndarray, bar: int, marks: np.ndarray
) -> tuple[int, int, int, int, int, int]:
    """A digest that adds up over runs; how many records are marked, cut or follow damage; the span.

    `marks` gets, last first, the draw, digest and time of each record whose draw is below `bar` or
    below all later ones. overlaps.py says why.
    """
    digest, marked, truncated, damaged = uint64(0), 0, 0, 0
    first, last, lowest = _LAST_TIME, NO_STAMP, _HIGHEST_DRAW
    for record in records[::-1]:
        draw = mix(record.time, record.wire)
        digest += uint64(mix(draw, record.captured))
        truncated += record.captured < record.wire
        damaged += record.follows_damage
        if record.time == NO_STAMP:
            continue
        first, last = min(first, record.time), max(last, record.time)
        if draw < max(lowest, bar):
            mark, lowest = draw, min(lowest, draw)
            for at in range(record.at, record.at + min(record.captured, _MARKED_BYTES) - 7, 8):
                mark = mix(mark, u64(data, at))
            marks[marked, 0], marks[marked, 1], marks[marked, 2] = draw, mark, record.time
            marked += 1
    return int64(digest), marked, truncated, damaged, first, last
