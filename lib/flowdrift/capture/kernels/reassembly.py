"""Puts IP fragments together, in a fixed number of slots.

A datagram that stays incomplete is metered from its first fragment, whose UDP or tunnelled
header still gives the true size.
"""

import numpy as np

from flowdrift.capture.kernels.hashes import mix
from flowdrift.capture.kernels.jit import Bytes, Record, copy, integers, kernel

SLOTS = 1024
_MAX_DATAGRAM_BYTES = 65_535
_MAX_FRAGMENTS = 128
_PATIENCE_US = 2_000_000
NONE = -1

DATAGRAM = np.dtype(
    [
        *integers("tag", "fragments", "received", "total", "has_first", "header_bytes"),
        *integers("source_high", "source_low", "target_high", "target_low"),
        *integers("time", "protocol", "ident", "truncated", "context", "in_softwire"),
        ("softwire", np.int64, 4),
        ("offsets", np.int32, _MAX_FRAGMENTS),
        ("sizes", np.int32, _MAX_FRAGMENTS),
        ("captured", np.int32, _MAX_FRAGMENTS),
    ]
)


def new_slots() -> tuple[np.ndarray, Bytes]:
    return np.zeros(SLOTS, DATAGRAM), np.empty((SLOTS, _MAX_DATAGRAM_BYTES), np.uint8)


@kernel
def datagram_tag(packet: Record, secret: int) -> int:
    tag = mix(mix(secret ^ packet.context, packet.source_high), packet.source_low)
    tag = mix(mix(tag, packet.target_high), packet.target_low)
    return mix(tag, packet.ident << 8 | packet.protocol)


@kernel
def is_for(datagram: Record, tag: int, time: int) -> bool:
    return datagram.tag == tag and abs(time - datagram.time) <= _PATIENCE_US


@kernel
def _copy_context(target: Record, source: Record) -> None:
    target.context, target.in_softwire = source.context, source.in_softwire
    for word in range(4):
        target.softwire[word] = source.softwire[word]


@kernel
def add_fragment(datagram: Record, body: Bytes, tag: int, frame: Bytes, packet: Record) -> bool:
    """Add a fragment, and say whether it is the first, by which the datagram will be counted."""
    if datagram.fragments == 0:
        datagram.tag, datagram.time, datagram.has_first = tag, packet.time, False
        datagram.received, datagram.total = 0, NONE
    offset, index = packet.fragment_offset, datagram.fragments
    size = min(packet.end - packet.payload_at, len(body) - offset)
    if index == _MAX_FRAGMENTS:
        return False
    for earlier in range(index):
        if datagram.offsets[earlier] == offset:
            return False
    captured = max(0, min(size, len(frame) - packet.payload_at))
    copy(body, offset, frame, min(packet.payload_at, len(frame)), captured)
    datagram.offsets[index], datagram.sizes[index], datagram.captured[index] = (
        offset,
        size,
        captured,
    )
    datagram.fragments += 1
    datagram.received += size
    if not packet.unfinished:
        datagram.total = offset + size
    if offset == 0:
        datagram.source_high, datagram.source_low = packet.source_high, packet.source_low
        datagram.target_high, datagram.target_low = packet.target_high, packet.target_low
        datagram.time, datagram.protocol = packet.time, packet.protocol
        datagram.ident, datagram.header_bytes = packet.ident, packet.payload_at - packet.ip_at
        datagram.has_first, datagram.truncated = True, captured < size
        _copy_context(datagram, packet)
    return offset == 0


@kernel
def _reach(datagram: Record, lengths: np.ndarray) -> int:
    """How far the fragments go from the beginning without a hole."""
    reach, before = 0, NONE
    while reach != before:
        before = reach
        for index in range(datagram.fragments):
            if datagram.offsets[index] <= reach:
                reach = max(reach, datagram.offsets[index] + lengths[index])
    return reach


@kernel
def take_datagram(datagram: Record, packet: Record) -> int:
    """Describe the datagram in `packet` and free its slot. Return how many bytes were captured."""
    packet.source_high, packet.source_low = datagram.source_high, datagram.source_low
    packet.target_high, packet.target_low = datagram.target_high, datagram.target_low
    packet.time, packet.protocol, packet.ident = datagram.time, datagram.protocol, datagram.ident
    packet.ip_at, packet.unfinished = -datagram.header_bytes, datagram.total == NONE
    packet.end = _reach(datagram, datagram.sizes) if packet.unfinished else datagram.total
    _copy_context(packet, datagram)
    captured = _reach(datagram, datagram.captured)
    datagram.fragments, datagram.has_first = 0, False
    return captured
