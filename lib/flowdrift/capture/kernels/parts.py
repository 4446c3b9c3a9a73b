"""A part is what one stretch of capture shows of one flow. Parts merge in any order.

A part's two sides are numbered 0 and 1 by their ports alone; which is the client is decided last.
"""

import numpy as np

from flowdrift.capture.kernels.jit import Record, int64, integers, kernel
from flowdrift.capture.kernels.layers import TCP
from flowdrift.tables.traffic import SEQUENCE_LENGTH

# A part keeps spare payloads, since some may prove to repeat those of an earlier part.
PAYLOADS = SEQUENCE_LENGTH + 8
# No part crosses a multiple of this, and no flow more than one. Without such an end, the oldest
# connections would reopen every past day each night.
EPOCH_US = 12 * 3600 * 1_000_000
NO_GAP_US = 1_000  # too short a time for a file to be missing
NEVER = 1 << 53
NEITHER = -1
UNKNOWN_SEQ = -1
_DUPLICATE_WITHIN_US = 2_000
MAX_HELLO_BYTES = 16_384 + 5
NO_CONTEXT = -1
SYN_DATA_BYTES = 2_048
JUMP_BYTES = 16 << 20

# What a payload begins with: a hello of TLS or DTLS, the middle of a connection, or a handshake
# of QUIC, in which both sides' packets look alike.
PLAIN, HELLO, MIDWAY, LONG_HEADER = 0, 1, 2, 3

PAYLOAD = np.dtype(
    [
        ("time", np.int64),
        ("seq", np.uint32),  # for UDP, a keyed digest by which a mirror port's copy is known
        ("size", np.int32),
        ("sample_at", np.int32),  # its first bytes lie in the heap, until DPI has seen them
        ("sample_size", np.int16),
        ("side", np.int8),
        ("kind", np.int8),
    ]
)
PART = np.dtype(
    [
        # Each side's address in two words, then both ports and the protocol.
        ("endpoints", np.int64, 5),
        *integers("first", "last", "payloads"),
        ("contexts", np.int64, 2),  # the VLAN or tunnel that each side sends in, or NO_CONTEXT
        ("firsts", np.int64, 2),
        ("lasts", np.int64, 2),
        ("packets", np.int64, 2),
        ("bytes", np.int64, 2),
        # Where each side's TCP stream stood at the last and at the first packet, or UNKNOWN_SEQ.
        ("last_seqs", np.int64, 2),
        *integers("truncated", "closed_time"),  # every packet touches the fields up to here
        ("first_seqs", np.int64, 2),
        # For QUIC, the first Initial stands for the SYN and its connection id for the ISN, and
        # the handshake is closed by the first short header.
        *integers("first_side", "opener", "isn", "syn_time"),
        *integers("endpoints_hash", "order", "previous", "sample_until"),
        *integers("hello_time", "hello_side", "name_at", "name_size", "dpi_at", "dpi_size"),
        *integers("rank"),  # its packets may be those of a part of lower rank again
        ("softwire", np.int64, 4),  # each side's end of a DS-Lite tunnel, or zeros
    ]
)


def new_parts(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Parts, and for each its first payload-bearing packets in time order."""
    return np.empty(count, PART), np.empty((count, PAYLOADS + 1), PAYLOAD)


@kernel
def protocol_of(part: Record) -> int:
    return part.endpoints[4] & 0xFF


@kernel
def port_of(part: Record, side: int) -> int:
    return part.endpoints[4] >> 24 - 16 * side & 0xFFFF


@kernel
def seq_distance(seq: int, origin: int) -> int:
    return (int64(seq) - int64(origin) + (1 << 31) & 0xFFFFFFFF) - (1 << 31)


@kernel
def clear(part: Record, time: int, side: int) -> None:
    part.first = part.last = time
    part.first_side, part.opener, part.hello_side = side, NEITHER, NEITHER
    part.syn_time = part.closed_time = part.hello_time = NEVER
    part.payloads = part.truncated = part.isn = part.rank = 0
    part.name_at = part.name_size = part.dpi_at = part.dpi_size = 0
    for each in range(2):
        part.packets[each] = part.bytes[each] = 0
        part.firsts[each], part.lasts[each], part.contexts[each] = NEVER, -1, NO_CONTEXT
        part.softwire[2 * each] = part.softwire[2 * each + 1] = 0


@kernel
def opens_another(part: Record, opener: int, isn: int, syn_time: int) -> bool:
    """Whether a handshake belongs to a later connection between the same endpoints."""
    if opener == NEITHER:
        return False
    if protocol_of(part) != TCP:
        return part.closed_time < syn_time and (part.opener == NEITHER or isn != part.isn)
    if part.opener == NEITHER or part.closed_time < syn_time < NEVER:
        return True
    # A SYN-ACK also acknowledges any data in the SYN, so its idea of the ISN may be a little high.
    return opener == part.opener and abs(seq_distance(isn, part.isn)) > SYN_DATA_BYTES


@kernel
def add_handshake(part: Record, opener: int, isn: int, syn_time: int) -> None:
    if opener != NEITHER and (part.opener == NEITHER or syn_time < part.syn_time):
        part.opener, part.isn, part.syn_time = opener, isn, syn_time
    elif opener != NEITHER and protocol_of(part) != TCP:  # the id after a Retry
        part.isn = isn


@kernel
def is_keep_alive(part: Record, side: int, seq: int, size: int) -> bool:
    """Whether one byte, sent after this part's last packet, lies before where its stream stood."""
    return size == 1 and part.last_seqs[side] == int64(seq) + 1 & 0xFFFFFFFF


@kernel
def _is_repeat(payload: Record, earlier: np.ndarray, protocol: int) -> bool:
    if protocol != TCP:
        for other in earlier[::-1]:
            if payload.time - other.time > _DUPLICATE_WITHIN_US:
                break
            is_alike = other.side == payload.side and other.size == payload.size
            if is_alike and other.seq == payload.seq and payload.seq != 0:
                return True
        return False
    covered, before = 0, -1
    while before < covered < payload.size:
        before = covered
        for other in earlier:
            start = seq_distance(other.seq, payload.seq)
            if other.side == payload.side and start <= covered:
                covered = max(covered, start + other.size)
    return covered >= payload.size


@kernel
def add_payload(part: Record, payloads: np.ndarray, payload: Record) -> int:
    """Insert a payload by its time. Return its place, or NEITHER if it is a repeat or too late."""
    protocol, place = protocol_of(part), part.payloads
    while place > 0 and payloads[place - 1].time > payload.time:
        place -= 1
    if place == PAYLOADS or _is_repeat(payload, payloads[:place], protocol):
        return NEITHER
    for index in range(part.payloads, place, -1):
        payloads[index] = payloads[index - 1]
    payloads[place] = payload
    kept = place + 1
    for later in payloads[place + 1 : part.payloads + 1]:
        if later.side != payload.side or not _is_repeat(later, payloads[:kept], protocol):
            payloads[kept] = later
            kept += 1
    part.payloads = min(kept, PAYLOADS)
    return place
