"""Recognises the first message of TLS, DTLS and QUIC, and reads the name in a TLS ClientHello.

nDPI cuts names to 79 bytes and needs segments in order, so TLS names are read here.
"""

import numpy as np

from flowdrift.capture.kernels.jit import Bytes, copy, kernel, put, u8, u16, u32
from flowdrift.capture.kernels.layers import TCP
from flowdrift.capture.kernels.parts import (
    HELLO,
    LONG_HEADER,
    MAX_HELLO_BYTES,
    MIDWAY,
    PLAIN,
    seq_distance,
)
from flowdrift.capture.kernels.quic import packet_type

MAX_NAME_BYTES = 255
_HANDSHAKE, _APPLICATION_DATA = 22, 23
_BEFORE_SESSION_ID = 38
_QUIC_PORTS = (443, 853, 4433, 4443, 8443)
_QUIC_HANDSHAKE = 2
_SHORTEST_QUIC_BYTES = 29  # with a connection id of 8 bytes, as servers choose
_STUN_COOKIE = 0x2112A442
_WIREGUARD_OPENING, _WIREGUARD_DATA = 0x01000000, 0x04000000
_OPENVPN_OPENINGS = (0x38, 0x50)


@kernel
def printable(byte: int) -> int:
    """In lower case, with `?` for any byte that is not printable ASCII."""
    if ord("A") <= byte <= ord("Z"):
        return byte + ord("a") - ord("A")
    return byte if ord(" ") <= byte <= ord("~") else ord("?")


@kernel
def may_be_short_header(payload: Bytes) -> bool:
    """QUIC may grease the one other bit that a short header has in the clear (RFC 9287)."""
    return len(payload) >= 8 and u8(payload, 0) < 0x80 and u32(payload, 4) != _STUN_COOKIE


@kernel
def _is_midway(payload: Bytes, sent: int, is_quic_port: bool) -> bool:
    first = u8(payload, 0)
    if len(payload) >= 4:
        head = u32(payload, 0)
        if head >> 16 == _APPLICATION_DATA << 8 | 0xFE or (
            head == _WIREGUARD_DATA and sent % 16 == 0
        ):
            return True
        if head == _WIREGUARD_OPENING:
            return False
    if not is_quic_port:
        return False
    if first in _OPENVPN_OPENINGS and sent in (14, 42, 54, 86):
        return False
    return first & 0xC0 == 0x40 or (sent >= _SHORTEST_QUIC_BYTES and may_be_short_header(payload))


@kernel
def _is_quic_version(version: int) -> bool:
    is_standard = version in (1, 0x6B3343CF, 0x709A50C4)
    is_draft = version >> 8 in (0xFF0000, 0xFACEB0) or version & 0x0F0F0F0F == 0x0A0A0A0A
    return is_standard or is_draft or version >> 16 in (0x5130, 0x5430)  # Google's Q0xx and T0xx


@kernel
def kind_of(payload: Bytes, sent: int, protocol: int, source: int, target: int) -> int:
    """`sent` is the size of the payload on the wire."""
    size = len(payload)
    if size == 0:
        return PLAIN
    first = u8(payload, 0)
    if protocol == TCP:
        is_hello = first == _HANDSHAKE and (size < 2 or u8(payload, 1) == 3)
        return HELLO if is_hello and (size < 6 or u8(payload, 5) == 1) else PLAIN
    if size > 4 and first & 0x80 and _is_quic_version(u32(payload, 1)):
        return MIDWAY if packet_type(payload) == _QUIC_HANDSHAKE else LONG_HEADER
    if size > 13 and first & 0x89 == 9 and u16(payload, 9) == 0x5130:  # Google's older header
        return LONG_HEADER
    if size > 13 and u16(payload, 0) == _HANDSHAKE << 8 | 0xFE and u8(payload, 13) == 1:  # DTLS
        return HELLO
    is_quic_port = source in _QUIC_PORTS or target in _QUIC_PORTS
    return MIDWAY if _is_midway(payload, sent, is_quic_port) else PLAIN


@kernel
def worth_keeping(payload: Bytes, kind: int, protocol: int, source: int, target: int) -> int:
    """How many bytes DPI may need. It depends on this packet alone, so on no cut between files."""
    is_sealed = len(payload) > 1 and u16(payload, 0) == _APPLICATION_DATA << 8 | 3
    if (source == 443 and target != 443) or kind == MIDWAY or (protocol == TCP and is_sealed):
        limit = 32
    elif kind in (HELLO, LONG_HEADER):
        limit = MAX_HELLO_BYTES
    elif protocol == TCP and (source >= 1024 or source >= target):
        limit = 4096  # may be the rest of a hello
    else:
        limit = 512
    return min(len(payload), limit)


@kernel
def join_stream(stream: Bytes, payloads: np.ndarray, start: int, heap: Bytes) -> int:
    """Copy out the sampled TCP bytes that follow on from payloads[start]. Return their count."""
    side, origin = payloads[start].side, payloads[start].seq
    size, before = 0, -1
    while size != before:
        before = size
        for payload in payloads:
            offset = seq_distance(payload.seq, origin)
            end = min(offset + payload.sample_size, len(stream))
            if payload.side == side and offset <= size < end:
                size = copy(stream, size, heap, payload.sample_at + size - offset, end - size)
    return size


@kernel
def join_records(stream: Bytes, size: int) -> int:
    """Make one TLS record, in place, of the handshake records that begin the stream."""
    kept, at = 5, 0
    while at + 5 <= size and u16(stream, at) == _HANDSHAKE << 8 | 3:
        body = min(u16(stream, at + 3), size - at - 5)
        if at > 0:
            for index in range(body):
                stream[kept + index] = stream[at + 5 + index]
        kept += body
        at += 5 + body
    if kept >= 9:
        kept = min(kept, 9 + (u32(stream, 5) & 0xFFFFFF))
    put(stream, 3, 2, kept - 5)
    return kept


@kernel
def is_whole(hello: Bytes) -> bool:
    return len(hello) >= 4 and len(hello) == 4 + (u32(hello, 0) & 0xFFFFFF)


@kernel
def _name_size(data: Bytes, at: int) -> int:
    """The length of the name, if a whole server_name extension begins here."""
    if at + 9 > len(data) or u16(data, at) != 0 or u8(data, at + 6) != 0:
        return 0
    size = u16(data, at + 7)
    return size if size <= MAX_NAME_BYTES and at + 9 + size <= len(data) else 0


@kernel
def find_name(hello: Bytes) -> Bytes:
    """The server name in a ClientHello message, or in as much of it as there is."""
    at = _BEFORE_SESSION_ID
    for width in (1, 2, 1):  # session id, cipher suites, compression methods
        if at + width > len(hello):
            return hello[:0]
        at += width + (u8(hello, at) if width == 1 else u16(hello, at))
    at += 2
    while at + 4 <= len(hello) and u16(hello, at) != 0:
        at += 4 + u16(hello, at + 2)
    return hello[at + 9 : at + 9 + _name_size(hello, at)]


@kernel
def search_name(segment: Bytes) -> Bytes:
    """The name in a later segment of a hello, known by its three nested lengths."""
    for at in range(len(segment) - 9):
        size = _name_size(segment, at)
        if size > 3 and u16(segment, at + 2) == size + 5 and u16(segment, at + 4) == size + 3:
            return segment[at + 9 : at + 9 + size]
    return segment[:0]


@kernel
def write_least_hello(stream: Bytes, name: Bytes) -> int:
    """A record that nDPI takes for a hello with this name, where the real one is incomplete."""
    size = len(name)
    at = put(stream, put(stream, 0, 3, 0x160301), 2, size + 56)
    at = put(stream, put(stream, at, 4, 0x01000000 + size + 52), 2, 0x0303)
    for _ in range(4):
        at = put(stream, at, 8, 0)
    at = put(stream, at, 7, 0x0002_1301_0100)  # no session, one suite, no compression
    for value in (size + 9, 0, size + 5, size + 3):
        at = put(stream, at, 2, value)
    return copy(stream, put(stream, at, 3, size), name, 0, size)
