"""Sorts out parts that have the same endpoints: those of other subscribers, and repeats.

Contexts are no part of a flow's key, since the two directions, a mirror's copies and the time
after a handover all have other ones. So they split flows only where the packets disagree.
"""

import numpy as np

from flowdrift.capture.kernels.hashes import mix
from flowdrift.capture.kernels.jit import Bytes, Record, entry_point, kernel
from flowdrift.capture.kernels.layers import SESSION, TCP
from flowdrift.capture.kernels.packing import PIECE_SHIFT, unpack
from flowdrift.capture.kernels.parts import (
    JUMP_BYTES,
    NEITHER,
    NO_CONTEXT,
    SYN_DATA_BYTES,
    UNKNOWN_SEQ,
    protocol_of,
    seq_distance,
)

_MOST_COMPARED, _MOST_SEARCHED = 8, 1024
_HANDOVER_US = 1_000_000
_RANK_STEP = 1024  # leaves room between ranks for copies that only show here
_APART, _MAYBE, _SAME = 0, 1, 2


@kernel
def _describe(entry: Record, part: Record, payloads: np.ndarray) -> None:
    entry.rank = part.rank * _RANK_STEP
    opening = mix(mix(part.first_side, part.first_seqs[0]), part.first_seqs[1])
    if protocol_of(part) != TCP and part.payloads:
        opening = mix(opening, payloads[0].size)
    entry.opening = opening
    for side in range(2):
        entry.contexts[side] = part.contexts[side]
        entry.firsts[side], entry.lasts[side] = part.firsts[side], part.lasts[side]
        entry.packets[side], entry.bytes[side] = part.packets[side], part.bytes[side]


@kernel
def _overlap(one: Record, other: Record, side: int) -> int:
    """Negative if this side's packets in the two parts have no moment in common."""
    return min(one.lasts[side], other.lasts[side]) - max(one.firsts[side], other.firsts[side])


@kernel
def _has_other_contexts(group: np.ndarray) -> bool:
    for side in range(2):
        seen = NO_CONTEXT
        for entry in group:
            if entry.contexts[side] != NO_CONTEXT:
                if seen not in (NO_CONTEXT, entry.contexts[side]):
                    return True
                seen = entry.contexts[side]
    return False


@kernel
def _share_context(one: Record, other: Record) -> bool:
    for side in range(2):
        context = one.contexts[side]
        if context != NO_CONTEXT and context in (other.contexts[0], other.contexts[1]):
            return True
    return False


@kernel
def _share_payload(one: np.ndarray, other: np.ndarray) -> bool:
    for payload in one:
        for rival in other:
            is_alike = payload.side == rival.side and payload.size == rival.size
            if is_alike and payload.seq == rival.seq and payload.seq != 0:
                return True
    return False


@kernel
def _tcp_relation(earlier: Record, later: Record) -> int:
    if NEITHER not in (earlier.opener, later.opener):
        is_near = abs(seq_distance(earlier.isn, later.isn)) <= SYN_DATA_BYTES
        return _SAME if is_near and earlier.opener == later.opener else _APART
    for side in range(2):
        resumed, distance = later.first_seqs[side], -1
        for stood in (earlier.first_seqs[side], earlier.last_seqs[side]):
            if UNKNOWN_SEQ not in (stood, resumed):
                away = abs(seq_distance(resumed, stood))
                distance = away if distance < 0 else min(away, distance)
        if distance >= JUMP_BYTES:
            return _APART
    return _MAYBE


@kernel
def _udp_relation(earlier: Record, later: Record) -> int:
    """A handover leaves one tunnel for the next; subscribers who share an address overlap."""
    sides = overlaps = longest = 0
    for side in range(2):
        if NO_CONTEXT not in (earlier.contexts[side], later.contexts[side]):
            if not earlier.contexts[side] & later.contexts[side] & SESSION:
                return _APART
            sides, overlaps = sides + 1, overlaps + (_overlap(earlier, later, side) >= 0)
            longest = max(longest, _overlap(earlier, later, side))
    return _APART if overlaps == 2 or (overlaps == sides and longest > _HANDOVER_US) else _MAYBE


@kernel
def _root(group: np.ndarray, member: int) -> int:
    while group[member].track != member:
        group[member].track = group[group[member].track].track
        member = group[member].track
    return member


@kernel
def _unite(group: np.ndarray, one: int, other: int) -> None:
    one, other = _root(group, one), _root(group, other)
    group[max(one, other)].track = min(one, other)


@kernel
def _find_tracks(heap: Bytes, group: np.ndarray, parts: np.ndarray, payloads: np.ndarray) -> None:
    """Give the same `track` to the parts that one subscriber's packets are in."""
    later, earlier = parts[0], parts[1]
    for member in range(len(group)):
        group[member].track, likeliest = member, NEITHER
        unpack(heap, group[member].at, later, payloads[0])
        for before in range(member - 1, max(member - _MOST_SEARCHED, 0) - 1, -1):
            relation = _SAME if _share_context(group[before], group[member]) else _APART
            if relation == _APART and member - before <= _MOST_COMPARED:
                unpack(heap, group[before].at, earlier, payloads[1])
                if _share_payload(payloads[0][: later.payloads], payloads[1][: earlier.payloads]):
                    relation = _SAME
                elif protocol_of(later) == TCP:
                    relation = _tcp_relation(earlier, later)
                else:
                    relation = _udp_relation(earlier, later)
            if relation == _SAME:
                _unite(group, before, member)
            elif relation == _MAYBE and likeliest == NEITHER:
                likeliest = before
        if likeliest != NEITHER and group[member].track == member:
            _unite(group, likeliest, member)
    tracks = 0
    for member in range(len(group)):
        group[member].track = _root(group, member)
        tracks += group[member].track == member
    for member in range(len(group)):
        entry = group[member]
        entry.has_rivals = tracks > 1
        for before in range(member - 1, -1, -1):
            if group[before].first != entry.first:
                break
            if group[before].track != entry.track:
                entry.is_tied = group[before].is_tied = True


@kernel
def _rank_copies(group: np.ndarray) -> None:
    """Parts of two captures that begin with the same packet are copies. The longer one yields."""
    for member in range(1, len(group)):
        entry = group[member]
        for other in group[:member][::-1]:
            if other.first != entry.first:
                break
            is_copy = other.opening == entry.opening and other.track == entry.track
            is_apart = other.order >> PIECE_SHIFT != entry.order >> PIECE_SHIFT
            if is_copy and is_apart and other.rank // _RANK_STEP == entry.rank // _RANK_STEP:
                longer = other if other.duration > entry.duration else entry
                longer.rank = max(other.rank, entry.rank) + 1


@kernel
def _count_repeats(group: np.ndarray) -> None:
    """A part adds only the packets that it has beyond those of lower rank in the same time."""
    for member in range(len(group)):
        entry = group[member]
        for other in group[member + 1 :]:
            if other.first > entry.first + entry.duration:
                break
            if other.rank == entry.rank or other.track != entry.track:
                continue
            yielding, standing = (entry, other) if entry.rank > other.rank else (other, entry)
            for side in range(2):
                if _overlap(entry, other, side) >= 0:
                    yielding.repeated_packets[side] += standing.packets[side]
                    yielding.repeated_bytes[side] += standing.bytes[side]


@entry_point
def sort_out(heap: Bytes, index: np.ndarray, parts: np.ndarray, payloads: np.ndarray) -> None:
    """Fill in `index`, which lists the packed parts in `heap` by hash and time."""
    start = 0
    for end in range(1, len(index) + 1):
        if end < len(index) and index[end].hash == index[start].hash:
            continue
        group, start = index[start:end], end
        if len(group) == 1:
            continue
        for entry in group:
            unpack(heap, entry.at, parts[0], payloads[0])
            _describe(entry, parts[0], payloads[0])
        if _has_other_contexts(group):
            _find_tracks(heap, group, parts, payloads)
        _rank_copies(group)
        _count_repeats(group)
