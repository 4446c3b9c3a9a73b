"""Link layers, and the tags that switches put between them and IP."""

from flowdrift.capture.kernels.jit import Bytes, Record, inlined, kernel, u8, u16, u32
from flowdrift.capture.kernels.layers import (
    ANY_IP,
    ETHERNET,
    HEADERS_CUT,
    IPV4,
    IPV6,
    LINK_CONTROL,
    MALFORMED,
    MPLS,
    NOT_IP,
    NSH,
    PPP,
    UNSUPPORTED_LINK,
    WIFI,
    Step,
    add_tag,
    has_ipv4_checksum,
    is_ip,
    typed,
)

VLAN_TAGS = (0x8100, 0x88A8, 0x9100, 0x9200, 0x9300)
_FOUR_BYTE_TAGS = (0x8926, 0x892F, 0xF1C1)  # VN-Tag, HSR, 802.1CB
_SIX_BYTE_TAGS = (0x893F, 0x8909, 0x8988, 0xDADA)  # 802.1BR, Cisco's group and time tags, Marvell
_PPPOE, _BACKBONE, _FABRIC_PATH, _TRILL = 0x8864, 0x88E7, 0x8903, 0x22F3
_MACSEC, _ARISTA = 0x88E5, 0xD28B
_SNAP = 0xAAAA0300
_ETHERNET_HEADER_BYTES = 14


@kernel
def _nflog(frame: Bytes) -> Step:
    at = 4
    while at + 4 <= len(frame):
        # Attributes are in the writer's byte order, which shows in their small type numbers.
        size, kind = u16(frame, at), u16(frame, at + 2)
        if kind > 0xFF:
            size, kind = size >> 8 | (size & 0xFF) << 8, kind >> 8
        if kind == 9:
            return ANY_IP, at + 4
        if size < 4:
            return MALFORMED, at
        at += (size + 3) // 4 * 4
    return LINK_CONTROL, at


@inlined
def first_layer(frame: Bytes, link: int) -> Step:
    """Link types are those of tcpdump.org/linktypes.html."""
    if link == 1:
        return ETHERNET, 0
    if link in (101, 12, 14, 228, 229):
        return ANY_IP, 0
    if link == 113:
        return typed(frame, 14, 16)
    if link == 276:
        return typed(frame, 0, 20)
    if link in (0, 108):
        return ANY_IP, 4
    if link in (104, 112) or (link == 50 and len(frame) > 0 and u8(frame, 0) & 0x7F == 0x0F):
        return typed(frame, 2, 4)
    if link in (9, 50):
        return PPP, 0
    if link == 51:
        return PPP, 6
    if link == 239:
        return _nflog(frame)
    if link == 105:
        return WIFI, 0
    if link == 127:  # radiotap
        return (WIFI, u8(frame, 3) << 8 | u8(frame, 2)) if len(frame) > 3 else (HEADERS_CUT, 0)
    return UNSUPPORTED_LINK, 0


@kernel
def ppp(frame: Bytes, at: int) -> Step:
    """Address and control may be left out, and so may a protocol's zero byte (RFC 1661, 6.5)."""
    if at + 4 > len(frame):
        return HEADERS_CUT, at
    if u16(frame, at) == 0xFF03:
        at += 2
    protocol, at = (u8(frame, at), at + 1) if u8(frame, at) & 1 else (u16(frame, at), at + 2)
    if protocol in (0x21, 0x57):
        return ANY_IP, at
    if protocol == 0x0281:
        return MPLS, at
    return (LINK_CONTROL if protocol >= 0x4000 else NOT_IP), at


@kernel
def _mpls(frame: Bytes, at: int) -> Step:
    if at + 8 > len(frame):
        return HEADERS_CUT, at
    if not u8(frame, at + 2) & 1:
        return MPLS, at + 4
    at += 4
    # Labels do not say what they carry, and a MAC address may begin like an IP header.
    version, rest = u8(frame, at) >> 4, len(frame) - at
    carries_ip = rest > 14 and u16(frame, at + 12) in (IPV4, IPV6, 0x8100)
    looks_like_ethernet = carries_ip and (u16(frame, at + 12) == 0x8100 or is_ip(frame, at + 14))
    if version == 0 and not looks_like_ethernet:
        return ETHERNET, at + 4
    if version == 4 and looks_like_ethernet and rest >= 20:
        looks_like_ethernet = not has_ipv4_checksum(frame, at)
    return (ANY_IP if version in (4, 6) and not looks_like_ethernet else ETHERNET), at


@kernel
def _wifi(frame: Bytes, at: int) -> Step:
    """The header is measured by what follows it, since writers pad it and swap its first bytes."""
    for snap in range(at + 24, min(at + 38, len(frame) - 7), 2):
        if u32(frame, snap) == _SNAP:
            return typed(frame, snap + 6, snap + 8)
    is_data = at < len(frame) and u8(frame, at) & 0x4F == 8
    return (NOT_IP if is_data else LINK_CONTROL), at


@kernel
def next_protocol(number: int) -> int:
    """The layer that NSH and VXLAN-GPE name by this number."""
    return (ANY_IP, ANY_IP, ETHERNET, NSH, MPLS)[number - 1] if 1 <= number <= 5 else NOT_IP


@kernel
def tag_or_link(frame: Bytes, at: int, layer: int, packet: Record) -> Step:
    if layer in (MPLS, MPLS + 1):
        return _mpls(frame, at)
    if layer == PPP:
        return ppp(frame, at)
    if layer == WIFI:
        return _wifi(frame, at)
    if at + 8 > len(frame) or layer == LINK_CONTROL:
        return NOT_IP, at
    if layer == _PPPOE:
        add_tag(packet, layer << 16 | u16(frame, at + 2))
        return PPP, at + 6
    if layer == _BACKBONE:
        add_tag(packet, layer << 24 | u32(frame, at) & 0xFFFFFF)
        return ETHERNET, at + 4
    if layer in _FOUR_BYTE_TAGS:
        return typed(frame, at + 4, at + 6)
    if layer in _SIX_BYTE_TAGS:
        return typed(frame, at + 6, at + 8)
    if layer == _FABRIC_PATH:
        return ETHERNET, at + 2
    if layer == _TRILL:
        return ETHERNET, at + 6 + 4 * (u16(frame, at) >> 6 & 31)
    if layer == NSH:
        return next_protocol(u8(frame, at + 3)), at + 4 * (u8(frame, at + 1) & 63)
    if layer == _MACSEC and not u8(frame, at) & 8:  # authenticated only
        at += 14 if u8(frame, at) & 0x20 else 6
        return typed(frame, at, at + 2)
    if layer == _ARISTA and u16(frame, at) == 1:  # a time stamp of 48 or 64 bits
        at += 10 if u8(frame, at + 3) >> 4 == 2 else 12
        return typed(frame, at, at + 2)
    if layer <= 1500 and u32(frame, at) == _SNAP:
        return typed(frame, at + 6, at + 8)
    if at == _ETHERNET_HEADER_BYTES and u8(frame, 0) & 0x4F == 8:  # pktmon calls Wi-Fi Ethernet
        inner, inner_at = _wifi(frame, at - _ETHERNET_HEADER_BYTES)
        if inner > 0:
            return inner, inner_at
    return NOT_IP, at
