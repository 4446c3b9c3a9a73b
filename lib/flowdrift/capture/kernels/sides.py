"""Decides which side of a flow is its client, and whether its beginning was captured."""

import numpy as np

from flowdrift.capture.kernels.jit import Record, int64, kernel
from flowdrift.capture.kernels.layers import TCP, is_private
from flowdrift.capture.kernels.parts import (
    HELLO,
    LONG_HEADER,
    MIDWAY,
    NEITHER,
    port_of,
    protocol_of,
)

_FIRST_USER_PORT = 1024
_FIRST_CLIENT_PORT = 10_000  # few services listen above it, and few systems draw ports below it


@kernel
def is_at_home(part: Record, side: int) -> bool:
    """Whether this side is a home behind DS-Lite."""
    return part.softwire[2 * side] != 0 and has_private_address(part, side)


@kernel
def has_private_address(part: Record, side: int) -> bool:
    return is_private(part.endpoints[2 * side], part.endpoints[2 * side + 1])


@kernel
def address_of(part: Record, side: int) -> tuple[int, int]:
    """DS-Lite homes all use the same inner addresses, so a home has that of its tunnel's end."""
    words = part.softwire[:] if is_at_home(part, side) else part.endpoints[:]
    return words[2 * side], words[2 * side + 1]


@kernel
def _is_subscriber(part: Record, side: int, networks: np.ndarray) -> bool:
    """Each network is a row of two words of address and two of mask."""
    high, low = part.endpoints[2 * side], part.endpoints[2 * side + 1]
    for row in range(len(networks)):
        if (
            high & networks[row, 2] == networks[row, 0]
            and low & networks[row, 3] == networks[row, 1]
        ):
            return True
    return is_at_home(part, side)


@kernel
def _greeter(payloads: np.ndarray) -> int:
    """Who sent a hello that could not be read. Both sides of QUIC send long headers."""
    if len(payloads) and payloads[0].kind == HELLO:
        return int64(payloads[0].side)
    if len(payloads) and payloads[0].kind == LONG_HEADER:
        for payload in payloads:
            if payload.kind == LONG_HEADER and payload.side != payloads[0].side:
                return int64(payloads[0].side)
    return NEITHER


@kernel
def known_client(part: Record) -> int:
    return part.opener if part.opener != NEITHER else part.hello_side


@kernel
def client_side(flow: Record, payloads: np.ndarray, networks: np.ndarray) -> int:
    """Side 0 has the lower port."""
    if known_client(flow) != NEITHER:
        return known_client(flow)
    zero, one = int64(0), int64(1)
    low, high, is_udp = port_of(flow, zero), port_of(flow, one), protocol_of(flow) != TCP
    if low < _FIRST_USER_PORT <= high:
        return 1
    if _greeter(payloads) != NEITHER:
        return _greeter(payloads)
    is_ours = _is_subscriber(flow, zero, networks)
    low_may_be_client = low >= _FIRST_CLIENT_PORT or low == high
    if is_ours == _is_subscriber(flow, one, networks):
        return flow.first_side if low == high or (is_udp and low_may_be_client) else 1
    return 0 if is_ours and (low_may_be_client or (is_udp and flow.first_side == 0)) else 1


@kernel
def saw_start(flow: Record, payloads: np.ndarray, client: int) -> bool:
    if flow.opener != NEITHER:
        return True
    if len(payloads) == 0:
        return False
    first = payloads[0]
    if first.kind in (HELLO, LONG_HEADER):
        return True
    return protocol_of(flow) != TCP and first.side == client and first.kind != MIDWAY
