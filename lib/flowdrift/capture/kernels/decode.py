"""Peels link layers and tunnels off a frame, down to the innermost TCP or UDP header."""

from flowdrift.capture.kernels.jit import Bytes, Record, inlined, int64, kernel, u8, u16, u32, u64
from flowdrift.capture.kernels.layers import (
    ANY_IP,
    ETHERNET,
    FRAGMENT,
    HEADERS_CUT,
    IN_FLOW,
    IP_PROTOCOL,
    IPV4,
    IPV6,
    LATER_FRAGMENT,
    MALFORMED,
    MAPPED_IPV4,
    MPLS,
    OTHER_PROTOCOL,
    TCP,
    TOO_DEEP,
    UDP,
    Step,
    add_tag,
    enter_tunnel,
    is_ip,
    typed,
)
from flowdrift.capture.kernels.links import VLAN_TAGS, tag_or_link
from flowdrift.capture.kernels.tunnels import both_ends, gre, udp_tunnel

MAX_HEADERS = 32
_IPV4_IN_IP, _IPV6_IN_IP, _GRE, _ETHER_IP, _MPLS_IN_IP, _ETHERNET_IN_IP = 4, 41, 47, 97, 137, 143
_ROUTING, _FRAGMENT_HEADER, _AUTHENTICATION = 43, 44, 51
_WITH_HEADERS = (0, _ROUTING, _FRAGMENT_HEADER, _GRE, _AUTHENTICATION, 60)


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
    if not is_ip(frame, at):
        return MALFORMED, at
    packet.source_high, packet.source_low = 0, MAPPED_IPV4 | u32(frame, at + 12)
    packet.target_high, packet.target_low = 0, MAPPED_IPV4 | u32(frame, at + 16)
    length, packet.ident, split = u16(frame, at + 2), u16(frame, at + 4), u16(frame, at + 6)
    packet.end = at + length if length else wire
    after = at + 4 * (u8(frame, at) & 15)
    return _after_ip(packet, u8(frame, at + 9), after, 8 * (split & 0x1FFF), split & 0x2000 != 0)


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
    return udp_tunnel(frame, packet.payload_at, packet)


@kernel
def _ip_in_ip(protocol: int, packet: Record) -> None:
    # Under segment routing the outer addresses differ by direction, and are no subscriber's.
    is_routed = packet.protocol == _ROUTING
    enter_tunnel(packet, 0 if is_routed else both_ends(packet), int64(0))
    if protocol == _IPV4_IN_IP and packet.source_high != 0 and not is_routed:
        ends, packet.in_softwire = packet.softwire, True
        ends[0], ends[1] = packet.source_high, packet.source_low
        ends[2], ends[3] = packet.target_high, packet.target_low


@inlined
def _ip_payload(frame: Bytes, at: int, protocol: int, packet: Record) -> Step:
    if protocol in (TCP, UDP):
        return _transport(frame, at, protocol, packet)
    if protocol in (_IPV4_IN_IP, _IPV6_IN_IP):
        _ip_in_ip(protocol, packet)
        return ANY_IP, at
    if protocol == _MPLS_IN_IP:
        return MPLS, at
    if protocol in (_ETHER_IP, _ETHERNET_IN_IP):
        return ETHERNET, at + 2 * (protocol == _ETHER_IP)
    if protocol not in _WITH_HEADERS:
        return OTHER_PROTOCOL, at
    if at + 8 > len(frame):
        return HEADERS_CUT, at
    if protocol == _GRE:
        return gre(frame, at, packet)
    if protocol == _FRAGMENT_HEADER:
        split, packet.ident = u16(frame, at + 2), u32(frame, at + 4)
        return _after_ip(packet, u8(frame, at), at + 8, split & 0xFFF8, split & 1 != 0)
    if protocol == _ROUTING:
        packet.protocol = protocol
    unit = 4 if protocol == _AUTHENTICATION else 8
    return IP_PROTOCOL + u8(frame, at), at + 8 + unit * u8(frame, at + 1)


@inlined
def _step(frame: Bytes, at: int, layer: int, wire: int, packet: Record) -> Step:
    if layer == ETHERNET:
        return typed(frame, at + 12, at + 14)
    if layer in (IPV4, IPV6, ANY_IP):
        return _ip(frame, at, wire, packet)
    if IP_PROTOCOL <= layer < ANY_IP:
        return _ip_payload(frame, at, layer - IP_PROTOCOL, packet)
    if layer in VLAN_TAGS:
        if at + 2 <= len(frame) and u16(frame, at) & 0xFFF:
            add_tag(packet, u16(frame, at) & 0xFFF)
        return typed(frame, at + 2, at + 4)
    return tag_or_link(frame, at, layer, packet)


@inlined
def decode(frame: Bytes, at: int, layer: int, wire: int, packet: Record, reassemble: bool) -> int:
    """Fill `packet` and return the outcome. Only with `reassemble` may that be FRAGMENT."""
    for _ in range(MAX_HEADERS):
        if layer < 0:
            return layer
        packet.layer = layer
        layer, at = _step(frame, at, layer, wire, packet)
        if layer == FRAGMENT and not reassemble:
            layer = LATER_FRAGMENT if packet.fragment_offset else IP_PROTOCOL + packet.protocol
    return layer if layer < 0 else TOO_DEEP
