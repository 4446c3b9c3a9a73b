"""What the readers of headers share.

Each step reads one header and returns the next layer and its offset. A layer is an EtherType,
IP_PROTOCOL plus a protocol number, or one of the names below; a negative one is the outcome.
"""

import numpy as np

from flowdrift.capture.kernels.hashes import mix
from flowdrift.capture.kernels.jit import Bytes, Record, inlined, integers, kernel, u8, u16
from flowdrift.tables.traffic import SKIP_REASONS

TCP, UDP = 6, 17
FIN, SYN, RST, ACK = 1, 2, 4, 16
MAPPED_IPV4 = 0xFFFF << 32

# Outcomes. The complement of one (~outcome) is its place in an array of counts.
IN_FLOW = -1
_SKIPPED = {reason: -2 - index for index, reason in enumerate(SKIP_REASONS)}
NOT_IP, OTHER_PROTOCOL = _SKIPPED["not_ip"], _SKIPPED["other_protocol"]
LATER_FRAGMENT, HEADERS_CUT = _SKIPPED["later_fragment"], _SKIPPED["headers_cut"]
MALFORMED, TOO_DEEP = _SKIPPED["malformed"], _SKIPPED["too_deep"]
UNSUPPORTED_LINK, NO_TIME = _SKIPPED["unsupported_link"], _SKIPPED["no_time"]
FRAGMENT = -100

IPV4, IPV6, ETHERNET, PPP, MPLS, NSH = 0x0800, 0x86DD, 0x6558, 0x880B, 0x8847, 0x894F
IP_PROTOCOL = 0x10000
ANY_IP, WIFI = IP_PROTOCOL + 256, IP_PROTOCOL + 257
LAYERS = IP_PROTOCOL + 258
LINK_CONTROL = 0  # carries no traffic, like the IEEE 802.3 lengths among which it lies

# The lowest bit of a context: it names a tunnel that a subscriber leaves at each handover.
SESSION = 1

Step = tuple[int, int]

PACKET = np.dtype(
    [
        *integers("source_high", "source_low", "target_high", "target_low"),
        *integers("time", "protocol", "source_port", "target_port", "flags", "seq", "ack", "ident"),
        # Offsets in the frame. The ends are those on the wire, so they may lie past the capture.
        *integers("ip_at", "payload_at", "end"),
        # Of an IP fragment. `unfinished`: the datagram goes on past `end`.
        *integers("fragment_offset", "unfinished"),
        # A digest of the innermost tunnel's id and the VLANs inside it, or 0; the last layer read.
        *integers("context", "layer"),
        # The IPv6 source and target around a packet of DS-Lite.
        *integers("in_softwire"),
        ("softwire", np.int64, 4),
    ]
)


@inlined
def typed(frame: Bytes, type_at: int, after: int) -> Step:
    """A header that ends at `after` and names what follows by an EtherType."""
    if type_at + 2 > len(frame):
        return HEADERS_CUT, after
    return u16(frame, type_at), after


@kernel
def is_ip(frame: Bytes, at: int) -> bool:
    return at < len(frame) and (0x45 <= u8(frame, at) <= 0x4F or u8(frame, at) >> 4 == 6)


@kernel
def has_ipv4_checksum(frame: Bytes, at: int) -> bool:
    total = 0
    for word in range(at, min(at + 4 * (u8(frame, at) & 15), len(frame) - 1), 2):
        total += u16(frame, word)
    return total % 0xFFFF == 0


@kernel
def is_private(high: int, low: int) -> bool:
    """Whether another network may use the same address."""
    if high != 0 or low >> 32 != MAPPED_IPV4 >> 32:
        return high >> 57 & 0x7F == 0x7E
    address = low & 0xFFFFFFFF
    is_rfc_1918 = address >> 24 == 10 or address >> 20 == 0xAC1 or address >> 16 == 0xC0A8
    return is_rfc_1918 or address >> 22 == 0x6440 >> 6 or address >> 3 == 0xC0000000 >> 3


@inlined
def _as_context(digest: int, kind: int) -> int:
    return digest & (1 << 62) - 2 | kind


@inlined
def add_tag(packet: Record, number: int) -> None:
    packet.context = _as_context(mix(packet.context, number), packet.context & SESSION)


@kernel
def enter_tunnel(packet: Record, number: int, kind: int) -> None:
    """What lies around a tunnel is its route, which says nothing of who is inside."""
    packet.context, packet.in_softwire = _as_context(mix(0, number), kind), False
