"""Tunnels in GRE and UDP."""

from flowdrift.capture.kernels.hashes import mix
from flowdrift.capture.kernels.jit import Bytes, Record, int64, kernel, u8, u16, u32
from flowdrift.capture.kernels.layers import (
    ANY_IP,
    ETHERNET,
    HEADERS_CUT,
    IN_FLOW,
    IPV4,
    IPV6,
    LATER_FRAGMENT,
    MALFORMED,
    MPLS,
    NSH,
    PPP,
    SESSION,
    WIFI,
    Step,
    enter_tunnel,
    has_ipv4_checksum,
    is_ip,
)
from flowdrift.capture.kernels.links import next_protocol, ppp

_GTP, _L2TP, _CAPWAP, _TZSP = 2152, 1701, 5247, 37008
_VXLAN, _LINUX_VXLAN, _VXLAN_GPE, _GENEVE = 4789, 8472, 4790, 6081
_GRE_IN_UDP, _MPLS_IN_UDP, _LISP = 4754, 6635, 4341
_ERSPAN, _ERSPAN_III, _WCCP = 0x88BE, 0x22EB, 0x883E
_CARRIED = (ETHERNET, IPV4, IPV6, MPLS, NSH)
_LONGEST_UNKNOWN_HEADER = 80


@kernel
def both_ends(packet: Record) -> int:
    """The same number for both directions between two addresses."""
    source = mix(mix(0, packet.source_high), packet.source_low)
    return source + mix(mix(0, packet.target_high), packet.target_low)


@kernel
def _enter_network(packet: Record, number: int) -> None:
    enter_tunnel(packet, number, int64(0))


@kernel
def _enter_session(packet: Record, number: int) -> None:
    """The receiver chooses a session's number, so it is unique only there."""
    enter_tunnel(packet, mix(mix(number, packet.target_high), packet.target_low), int64(SESSION))


@kernel
def gre(frame: Bytes, at: int, packet: Record) -> Step:
    flags, inner = u16(frame, at), u16(frame, at + 2)
    key_at = at + (8 if flags & 0x8000 else 4)
    key = u32(frame, key_at) if flags & 0x2000 and key_at + 4 <= len(frame) else 0
    for optional_field in (0x8000, 0x2000, 0x1000, 0x0080):
        at += 4 * (flags & optional_field != 0)
    at += 4
    if inner in (_ERSPAN, _ERSPAN_III, _WCCP):  # copies or detours of another network's packets
        _enter_network(packet, int64(0))
    elif inner == PPP:
        _enter_session(packet, key & 0xFFFF)
    else:  # NVGRE varies the key's last byte from flow to flow
        _enter_network(packet, (key >> 8 if inner == ETHERNET else 0) or key or both_ends(packet))
    if inner == _ERSPAN:  # ERSPAN II has a sequence number and a header; ERSPAN I has neither
        return ETHERNET, at + 8 * (flags & 0x1000 != 0)
    if inner == _ERSPAN_III:
        if at + 12 > len(frame):
            return HEADERS_CUT, at
        carried = ANY_IP if u16(frame, at + 10) >> 10 & 31 == 2 else ETHERNET
        return carried, at + 12 + 8 * (u8(frame, at + 11) & 1)
    if inner == _WCCP:  # version 2 has a header, which never begins as IPv4 does
        return ANY_IP, at if at < len(frame) and u8(frame, at) >> 4 == 4 else at + 4
    return inner, at


@kernel
def _gtp(frame: Bytes, at: int, packet: Record) -> Step:
    flags = u8(frame, at)
    _enter_session(packet, u32(frame, at + 4))
    at += 12 if flags & 7 else 8
    while flags & 4 and at < len(frame) and u8(frame, at - 1):
        if u8(frame, at) == 0:
            return MALFORMED, at
        at += 4 * u8(frame, at)
    return ANY_IP, at


@kernel
def _l2tp(frame: Bytes, at: int, packet: Record) -> Step:
    flags = u8(frame, at)
    ids_at = at + 2 + 2 * (flags & 0x40 != 0)
    inner = ids_at + 4 + 4 * (flags & 8 != 0)
    if flags & 2 and inner + 2 <= len(frame):
        inner += 2 + u16(frame, inner)
    layer, inner = ppp(frame, inner)
    if layer != ANY_IP:
        return IN_FLOW, at
    _enter_session(packet, u32(frame, ids_at))
    return layer, inner


@kernel
def _capwap(frame: Bytes, at: int, packet: Record) -> Step:
    """The first fragment stands for its frame, whose IP header gives the true size."""
    _enter_network(packet, int64(0))
    if u8(frame, at + 3) & 0x80 and u16(frame, at + 6) >> 3:
        return LATER_FRAGMENT, at
    return (WIFI if u8(frame, at + 2) & 1 else ETHERNET), at + 4 * (u8(frame, at + 1) >> 3)


@kernel
def _carries_labels(frame: Bytes, at: int) -> bool:
    while at + 4 <= len(frame) and not u8(frame, at + 2) & 1:
        at += 4
    return at + 4 < len(frame) and find_inner_ip(frame, at + 4, len(frame)) >= 0


@kernel
def find_inner_ip(frame: Bytes, at: int, end: int) -> int:
    """Where an IP datagram begins a little way into a payload that ends at `end`, or -1."""
    for start in range(at, min(at + _LONGEST_UNKNOWN_HEADER, len(frame) - 19)):
        if u8(frame, start) == 0x45:
            length = u16(frame, start + 2)
            if start + length == end or (length >= 20 and has_ipv4_checksum(frame, start)):
                return start
        elif u8(frame, start) >> 4 == 6 and start + 40 + u16(frame, start + 4) == end:
            return start
    return -1


@kernel
def udp_tunnel(frame: Bytes, at: int, packet: Record) -> Step:
    """What a UDP payload carries. Any client may draw a tunnel's port, so its header must fit."""
    source, target, size = packet.source_port, packet.target_port, packet.end - at
    if size < 28 or at + 8 > len(frame):
        return IN_FLOW, at
    head = u32(frame, at)
    first, second = head >> 24, head & 0xFFFF
    if _GTP in (source, target) and head >> 16 & 0xF0FF == 0x30FF and second == size - 8:
        return _gtp(frame, at, packet)
    if target in (_VXLAN, _LINUX_VXLAN) and first & 0x7F == 8 and u8(frame, at + 7) == 0:
        _enter_network(packet, u32(frame, at + 4))
        return ETHERNET, at + 8
    if target == _VXLAN_GPE and head & 0xFCFFFF00 == 0x0C000000 and 1 <= second <= 5:
        _enter_network(packet, u32(frame, at + 4))
        return next_protocol(second), at + 8
    if target == _GENEVE and first < 64 and second in _CARRIED:
        _enter_network(packet, u32(frame, at + 4))
        return second, at + 8 + 4 * first
    if target == _GRE_IN_UDP and head & 0x4FFF0000 == 0 and second in _CARRIED:
        return gre(frame, at, packet)
    if target == _MPLS_IN_UDP and _carries_labels(frame[: packet.end], at):
        _enter_network(packet, int64(0))
        return MPLS, at
    if target == _LISP and is_ip(frame, at + 8) and find_inner_ip(frame, at + 8, packet.end) >= 0:
        _enter_network(packet, u32(frame, at + 4) >> 8 if first & 8 else 0)
        return ANY_IP, at + 8
    if _L2TP in (source, target) and head >> 16 & 0xB4FF == 2:
        return _l2tp(frame, at, packet)
    # Version 0 in the clear, a header of at least two words, bound to 802.11, and no keep-alive.
    if _CAPWAP in (source, target) and head & 0xFF003E0F == 0x200 and head >> 19 >= 2:
        return _capwap(frame, at, packet)
    if target == _TZSP and head & 0xFFFEFFFF == 0x01000001:
        tag = at + 4
        while tag + 2 <= len(frame) and u8(frame, tag) != 1:
            tag += 2 + u8(frame, tag + 1) if u8(frame, tag) else 1
        _enter_network(packet, int64(0))
        return ETHERNET, tag + 1
    return IN_FLOW, at
