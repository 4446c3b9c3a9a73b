"""Finds the part of the flow table that a packet belongs to, or begins one."""

import numpy as np

from flowdrift.capture.kernels.hashes import mix
from flowdrift.capture.kernels.jit import Bytes, Record, inlined, int64, kernel
from flowdrift.capture.kernels.layers import ACK, SESSION, SYN, TCP
from flowdrift.capture.kernels.parts import (
    EPOCH_US,
    NEITHER,
    NEVER,
    NO_CONTEXT,
    add_handshake,
    clear,
    opens_another,
    seq_distance,
)
from flowdrift.capture.kernels.quic import packet_type

EMPTY = -1
_EARLIER_PARTS = 8
_IN_FLIGHT_BYTES = 1 << 20
_LEAST_INITIAL_BYTES = 1200


@inlined
def _orient(packet: Record, state: Record) -> int:
    """Set state.endpoints, and return the sender's side.

    Sides are stored, so they are never told apart by comparing addresses: that would leak them.
    """
    source = (packet.source_high, packet.source_low, packet.source_port)
    target = (packet.target_high, packet.target_low, packet.target_port)
    side = int(source[2] > target[2])
    if source[2] == target[2]:
        secret = state.mix_secret
        side = int(mix(mix(secret, source[0]), source[1]) > mix(mix(secret, target[0]), target[1]))
    if side:
        source, target = target, source
    ends = state.endpoints
    ends[0], ends[1], ends[2], ends[3] = source[0], source[1], target[0], target[1]
    ends[4] = source[2] << 24 | target[2] << 8 | packet.protocol
    return side


@inlined
def _find_slot(slots: np.ndarray, parts: np.ndarray, state: Record) -> int:
    ends = state.endpoints
    left = mix(mix(state.mix_secret, ends[0]), ends[1])
    right = mix(mix(state.mix_secret, ends[2]), ends[3])
    slot = mix(left ^ ends[4], right >> 1) & len(slots) - 1
    while slots[slot] != EMPTY:
        held, difference = parts[slots[slot]].endpoints, 0
        for word in range(5):
            difference |= held[word] ^ ends[word]
        if difference == 0:
            break
        slot = slot + 1 & len(slots) - 1
    return slot


@kernel
def _find_in_context(parts: np.ndarray, index: int, side: int, packet: Record) -> int:
    """Among parts with the same endpoints. If unsure, none, since parts can be joined later."""
    unanswered = EMPTY
    for _ in range(_EARLIER_PARTS):
        part = parts[index]
        is_first = part.contexts[side] == NO_CONTEXT
        if part.contexts[1 - side if is_first else side] == packet.context:
            return index
        if is_first and unanswered == EMPTY:
            if packet.protocol != TCP:
                is_answer = packet.context & SESSION != 0
            else:
                ahead = abs(seq_distance(packet.ack, part.last_seqs[1 - side]))
                is_answer = packet.flags & ACK != 0 and ahead < _IN_FLIGHT_BYTES
            unanswered = index if is_answer else EMPTY
        index = part.previous
        if index == EMPTY:
            break
    return unanswered


@kernel
def _find_earlier(parts: np.ndarray, index: int, side: int, packet: Record) -> int:
    """For a packet that was written after a later connection's SYN."""
    for _ in range(_EARLIER_PARTS):
        part = parts[index]
        if packet.time >= part.first or part.opener == NEITHER or part.previous == EMPTY:
            break
        if parts[part.previous].contexts[side] not in (NO_CONTEXT, packet.context):
            break
        index = part.previous
    return index


@inlined
def _may_open_quic(part: Record, frame: Bytes, packet: Record) -> bool:
    """Only decrypting tells, which is done once for each part. So a part begins here."""
    if packet.protocol == TCP or packet.end - packet.payload_at < _LEAST_INITIAL_BYTES:
        return False
    return part.closed_time < packet.time and packet_type(frame[packet.payload_at :]) == 0


@kernel
def _begin_part(parts: np.ndarray, state: Record, side: int, packet: Record, previous: int) -> int:
    index = state.parts
    state.parts += 1
    part = parts[index]
    clear(part, packet.time, side)
    part.previous, part.sample_until = previous, 0
    for word in range(5):
        part.endpoints[word] = state.endpoints[word]
    for word in range(4 if packet.in_softwire else 0):
        part.softwire[word ^ 2 * side] = packet.softwire[word]
    return index


@inlined
def find_part(
    slots: np.ndarray, parts: np.ndarray, state: Record, frame: Bytes, packet: Record
) -> tuple[int, int]:
    """The part's index, and the sender's side."""
    side, time = _orient(packet, state), packet.time
    opener, isn, syn_time = NEITHER, 0, NEVER
    if packet.flags & SYN:
        opener, isn, syn_time = side, packet.seq, time
        if packet.flags & ACK:
            opener, isn, syn_time = 1 - side, packet.ack - 1 & 0xFFFFFFFF, NEVER

    slot = _find_slot(slots, parts, state)
    index = newest = int64(slots[slot])
    if index != EMPTY and parts[index].contexts[side] != packet.context:
        index = _find_in_context(parts, index, side, packet)
    if index != EMPTY:
        if time < parts[index].first and opener == NEITHER:
            index = _find_earlier(parts, index, side, packet)
        part = parts[index]
        is_near = part.first - state.idle_us <= time <= part.last + state.idle_us
        is_same_epoch = time // EPOCH_US == part.first // EPOCH_US
        is_another = opens_another(part, opener, isn, syn_time) or _may_open_quic(
            part, frame, packet
        )
        if is_another or not (is_near and is_same_epoch):
            index = EMPTY
    if index == EMPTY:
        slots[slot] = index = _begin_part(parts, state, side, packet, newest)
    add_handshake(parts[index], opener, isn, syn_time)
    return index, side
