"""Peels link layers and tunnels off a frame, down to the innermost TCP or UDP header.

Each step reads one header and returns the next layer and its offset. A layer is an EtherType,
IP_PROTOCOL plus a protocol number, or one of the names below; a negative one is the outcome.
"""

import numpy as np

from flowdrift.capture.kernels.jit import (
    Bytes,
    Record,
    inlined,
    integers,
    kernel,
    u8,
    u16,
    u32,
    u64,
)
from flowdrift.tables.traffic import SKIP_REASONS

MAX_HEADERS = 32
TCP, UDP = 6, 17
FIN, SYN, RST, ACK = 1, 2, 4, 16

# Outcomes. The complement of one (~outcome) is its place in an array of counts.
IN_FLOW = -1
_SKIPPED = {reason: -2 - index for index, reason in enumerate(SKIP_REASONS)}
NOT_IP, OTHER_PROTOCOL = _SKIPPED["not_ip"], _SKIPPED["other_protocol"]
LATER_FRAGMENT, HEADERS_CUT = _SKIPPED["later_fragment"], _SKIPPED["headers_cut"]
MALFORMED, TOO_DEEP = _SKIPPED["malformed"], _SKIPPED["too_deep"]
UNSUPPORTED_LINK, NO_TIME = _SKIPPED["unsupported_link"], _SKIPPED["no_time"]
FRAGMENT = -100

IP_PROTOCOL = 0x10000
_IPV4, _IPV6, _ETHERNET, _PPP, _MPLS = 0x0800, 0x86DD, 0x6558, 0x880B, 0x8847
_ANY_IP, _GRE, _FRAGMENT_HEADER = 0x20000, IP_PROTOCOL + 47, IP_PROTOCOL + 44
_VLAN_TAGS = (0x8100, 0x88A8, 0x9100, 0x9200, 0x9300)
_IPV6_OPTIONS = (IP_PROTOCOL, IP_PROTOCOL + 43, IP_PROTOCOL + 60)
MAPPED_IPV4 = 0xFFFF << 32

Step = tuple[int, int]

PACKET = np.dtype(
    [
        *integers("source_high", "source_low", "target_high", "target_low"),
        *integers("time", "protocol", "source_port", "target_port", "flags", "seq", "ack", "ident"),
        # Offsets in the frame. The ends are those on the wire, so they may lie past the capture.
        *integers("ip_at", "payload_at", "end"),
        # Of an IP fragment. `unfinished`: the datagram goes on past `end`.
        *integers("fragment_offset", "unfinished"),
    ]
)


@inlined
def _typed(frame: Bytes, type_at: int, after: int) -> Step:
    """A header that ends at `after` and names what follows by an EtherType."""
    if type_at + 2 > len(frame):
        return HEADERS_CUT, after
    return u16(frame, type_at), after


@kernel
def _nflog(frame: Bytes) -> Step:
    at = 4
    while at + 4 <= len(frame):
        # Attributes are in the writer's byte order, which shows in their small type numbers.
        size, kind = u16(frame, at), u16(frame, at + 2)
        if kind > 0xFF:
            size, kind = size >> 8 | (size & 0xFF) << 8, kind >> 8
        if kind == 9:
            return _ANY_IP, at + 4
        if size < 4:
            return MALFORMED, at
        at += (size + 3) // 4 * 4
    return NOT_IP, at


@inlined
def first_layer(frame: Bytes, link: int) -> Step:
    """Link types are those of tcpdump.org/linktypes.html."""
    if link == 1:
        return _ETHERNET, 0
    if link in (101, 12, 14, 228, 229):
        return _ANY_IP, 0
    if link == 113:
        return _typed(frame, 14, 16)
    if link == 276:
        return _typed(frame, 0, 20)
    if link in (0, 108):
        return _ANY_IP, 4
    if link in (104, 112) or (link == 50 and len(frame) > 0 and u8(frame, 0) & 0x7F == 0x0F):
        return _typed(frame, 2, 4)
    if link in (9, 50):
        return _PPP, 0
    if link == 51:
        return _PPP, 6
    if link == 239:
        return _nflog(frame)
    return UNSUPPORTED_LINK, 0


@kernel
def _ppp(frame: Bytes, at: int) -> Step:
    if at + 4 > len(frame):
        return HEADERS_CUT, at
    if u16(frame, at) == 0xFF03:
        at += 2
    at += 1 if u8(frame, at) & 1 else 2  # an odd first byte is a compressed protocol field
    protocol = u8(frame, at - 1)
    if protocol in (0x21, 0x57) and (at < 2 or u8(frame, at - 2) not in (0x80, 0xC0)):
        return _ANY_IP, at
    return NOT_IP, at


@kernel
def _mpls(frame: Bytes, at: int) -> Step:
    if at + 8 > len(frame):
        return HEADERS_CUT, at
    if not u8(frame, at + 2) & 1:
        return _MPLS, at + 4
    at += 4
    # Labels do not say what they carry, and a MAC address may begin like an IP header.
    version, rest = u8(frame, at) >> 4, len(frame) - at
    carries_ip = rest > 14 and u16(frame, at + 12) in (_IPV4, _IPV6, 0x8100)
    looks_like_ethernet = carries_ip and (u16(frame, at + 12) == 0x8100 or _is_ip(frame, at + 14))
    if version == 0 and not looks_like_ethernet:
        return _ETHERNET, at + 4
    if version == 4 and looks_like_ethernet and rest >= 20:
        total = 0
        for word in range(at, min(at + 4 * (u8(frame, at) & 15), len(frame) - 1), 2):
            total += u16(frame, word)
        looks_like_ethernet = total % 0xFFFF != 0
    return (_ANY_IP if version in (4, 6) and not looks_like_ethernet else _ETHERNET), at


@kernel
def _is_ip(frame: Bytes, at: int) -> bool:
    return at < len(frame) and (0x45 <= u8(frame, at) <= 0x4F or u8(frame, at) >> 4 == 6)


@inlined
def _after_ip(packet: Record, protocol: int, at: int, fragment_offset: int, more: bool) -> Step:
    packet.protocol, packet.payload_at = protocol, at
    packet.fragment_offset, packet.unfinished = fragment_offset, more
    if at > packet.end:
        return MALFORMED, at
    return (FRAGMENT if more or fragment_offset else IP_PROTOCOL + protocol), at


@inlined
def _ip(frame: Bytes, at: int, wire: int, packet: Record) -> Step:
    """Offloaded segments may state a length of 0; then the frame's own length counts."""
    if at + 20 > len(frame):
        return HEADERS_CUT, at
    packet.ip_at = at
    if u8(frame, at) >> 4 == 6:
        if at + 40 > len(frame):
            return HEADERS_CUT, at
        packet.source_high, packet.source_low = u64(frame, at + 8), u64(frame, at + 16)
        packet.target_high, packet.target_low = u64(frame, at + 24), u64(frame, at + 32)
        length, packet.ident = u16(frame, at + 4), 0
        packet.end = at + 40 + length if length else wire
        return _after_ip(packet, u8(frame, at + 6), at + 40, 0, False)
    if not _is_ip(frame, at):
        return MALFORMED, at
    packet.source_high, packet.source_low = 0, MAPPED_IPV4 | u32(frame, at + 12)
    packet.target_high, packet.target_low = 0, MAPPED_IPV4 | u32(frame, at + 16)
    length, packet.ident, split = u16(frame, at + 2), u16(frame, at + 4), u16(frame, at + 6)
    packet.end = at + length if length else wire
    after = at + 4 * (u8(frame, at) & 15)
    return _after_ip(packet, u8(frame, at + 9), after, 8 * (split & 0x1FFF), split & 0x2000 != 0)


@kernel
def _gre(frame: Bytes, at: int) -> Step:
    flags, inner = u16(frame, at), u16(frame, at + 2)
    for optional_field in (0x8000, 0x2000, 0x1000, 0x0080):
        at += 4 * (flags & optional_field != 0)
    at += 4
    if inner == 0x88BE:  # ERSPAN II has a sequence number and a header; ERSPAN I has neither
        return _ETHERNET, at + 8 * (flags & 0x1000 != 0)
    if inner == 0x22EB:  # ERSPAN III
        if at + 12 > len(frame):
            return HEADERS_CUT, at
        carried = _ANY_IP if u16(frame, at + 10) >> 10 & 31 == 2 else _ETHERNET
        return carried, at + 12 + 8 * (u8(frame, at + 11) & 1)
    return inner, at


@kernel
def _gtp(frame: Bytes, at: int) -> Step:
    flags = u8(frame, at)
    at += 12 if flags & 7 else 8
    while flags & 4 and at < len(frame) and u8(frame, at - 1):
        if u8(frame, at) == 0:
            return MALFORMED, at
        at += 4 * u8(frame, at)
    return _ANY_IP, at


@kernel
def _tunnel(frame: Bytes, at: int, packet: Record) -> Step:
    """What a UDP payload carries. Any client may draw a tunnel's port, so its header must fit."""
    source, target, size = packet.source_port, packet.target_port, packet.end - at
    if size < 28 or at + 8 > len(frame):
        return IN_FLOW, at
    if 2152 in (source, target):
        is_user_data = u16(frame, at) & 0xF0FF == 0x30FF
        if is_user_data and u16(frame, at + 2) == size - 8:
            return _gtp(frame, at)
    if target in (4789, 8472) and u8(frame, at) & 0x7F == 8 and u8(frame, at + 7) == 0:  # VXLAN
        return _ETHERNET, at + 8
    if target == 6081 and u8(frame, at) < 64 and u16(frame, at + 2) in (_ETHERNET, _IPV4, _IPV6):
        return u16(frame, at + 2), at + 8 + 4 * u8(frame, at)  # Geneve
    if 1701 in (source, target) and u16(frame, at) & 0xB4FF == 2:  # L2TPv2 data
        flags = u8(frame, at)
        inner = at + 6 + 2 * (flags & 0x40 != 0) + 4 * (flags & 8 != 0)
        if flags & 2 and inner + 2 <= len(frame):
            inner += 2 + u16(frame, inner)
        layer, inner = _ppp(frame, inner)
        if layer == _ANY_IP:
            return layer, inner
    if target == 37008 and u32(frame, at) & 0xFFFEFFFF == 0x01000001:  # TZSP around Ethernet
        tag = at + 4
        while tag + 2 <= len(frame) and u8(frame, tag) != 1:
            tag += 2 + u8(frame, tag + 1) if u8(frame, tag) else 1
        return _ETHERNET, tag + 1
    return IN_FLOW, at


@inlined
def _transport(frame: Bytes, at: int, protocol: int, packet: Record) -> Step:
    if at + (14 if protocol == TCP else 8) > len(frame):
        return HEADERS_CUT, at
    packet.protocol = protocol
    packet.source_port, packet.target_port = u16(frame, at), u16(frame, at + 2)
    if protocol == TCP:
        packet.seq, packet.ack = u32(frame, at + 4), u32(frame, at + 8)
        packet.flags = u8(frame, at + 13)
        packet.payload_at = at + 4 * (u8(frame, at + 12) >> 4)
        return (IN_FLOW if at + 20 <= packet.payload_at <= packet.end else MALFORMED), at
    packet.flags, packet.payload_at, length = 0, at + 8, u16(frame, at + 4)
    if length and (packet.unfinished or at + length < packet.end):
        packet.end = at + length
    if packet.payload_at > packet.end:
        return MALFORMED, at
    return _tunnel(frame, packet.payload_at, packet)


@inlined
def _ip_payload(frame: Bytes, at: int, layer: int, packet: Record) -> Step:
    protocol = layer - IP_PROTOCOL
    if protocol in (TCP, UDP):
        return _transport(frame, at, protocol, packet)
    if protocol in (4, 41):
        return _ANY_IP, at
    if protocol == 137:
        return _MPLS, at
    if protocol == 143:
        return _ETHERNET, at
    if layer not in _IPV6_OPTIONS and layer != _FRAGMENT_HEADER and protocol not in (47, 51):
        return OTHER_PROTOCOL, at
    if at + 8 > len(frame):
        return HEADERS_CUT, at
    if layer == _GRE:
        return _gre(frame, at)
    if layer == _FRAGMENT_HEADER:
        split, packet.ident = u16(frame, at + 2), u32(frame, at + 4)
        return _after_ip(packet, u8(frame, at), at + 8, split & 0xFFF8, split & 1 != 0)
    unit = 4 if protocol == 51 else 8  # the authentication header counts in shorter words
    return IP_PROTOCOL + u8(frame, at), at + 8 + unit * u8(frame, at + 1)


@inlined
def _step(frame: Bytes, at: int, layer: int, wire: int, packet: Record) -> Step:
    if layer == _ETHERNET:
        return _typed(frame, at + 12, at + 14)
    if layer in (_IPV4, _IPV6, _ANY_IP):
        return _ip(frame, at, wire, packet)
    if layer >= IP_PROTOCOL:
        return _ip_payload(frame, at, layer, packet)
    if layer in _VLAN_TAGS:
        return _typed(frame, at + 2, at + 4)
    if layer in (_MPLS, _MPLS + 1):
        return _mpls(frame, at)
    if layer == 0x8864:  # PPPoE session
        return _PPP, at + 6
    if layer == _PPP:
        return _ppp(frame, at)
    if layer == 0x88E7:  # provider backbone bridging
        return _ETHERNET, at + 4
    if layer == 0x8926:  # VN-Tag
        return _typed(frame, at + 4, at + 6)
    if layer <= 1500 and at + 8 <= len(frame) and u32(frame, at) == 0xAAAA0300:  # LLC with SNAP
        return _typed(frame, at + 6, at + 8)
    return NOT_IP, at


@kernel
def decode(frame: Bytes, at: int, layer: int, wire: int, packet: Record, reassemble: bool) -> int:
    """Fill `packet` and return the outcome. Only with `reassemble` may that be FRAGMENT."""
    for _ in range(MAX_HEADERS):
        if layer < 0:
            return layer
        layer, at = _step(frame, at, layer, wire, packet)
        if layer == FRAGMENT and not reassemble:
            layer = LATER_FRAGMENT if packet.fragment_offset else IP_PROTOCOL + packet.protocol
    return layer if layer < 0 else TOO_DEEP
