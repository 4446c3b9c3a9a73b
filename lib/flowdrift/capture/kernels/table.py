"""The flow table: packets in, parts out. When it fills it is emptied, which loses nothing."""

from typing import NamedTuple

import numpy as np

from flowdrift.capture.kernels import reassembly
from flowdrift.capture.kernels.decode import (
    ACK,
    FIN,
    FRAGMENT,
    IN_FLOW,
    IP_PROTOCOL,
    LATER_FRAGMENT,
    NO_TIME,
    PACKET,
    RST,
    SYN,
    TCP,
    decode,
    first_layer,
)
from flowdrift.capture.kernels.hashes import mix, siphash
from flowdrift.capture.kernels.hello import MAX_HELLO_BYTES, kind_of, worth_keeping
from flowdrift.capture.kernels.identify import SAMPLED_PAYLOADS, TEXT_BYTES, read_hello
from flowdrift.capture.kernels.jit import (
    Bytes,
    Record,
    boolean,
    copy,
    entry_point,
    inlined,
    int64,
    integers,
    kernel,
    u8,
)
from flowdrift.capture.kernels.packing import MAX_BYTES_WITHOUT_SAMPLES, pack
from flowdrift.capture.kernels.parts import (
    EPOCH_US,
    HELLO,
    NEITHER,
    NEVER,
    PAYLOAD,
    PAYLOADS,
    UNKNOWN_SEQ,
    add_handshake,
    add_payload,
    clear,
    new_parts,
    opens_another,
)
from flowdrift.capture.kernels.records import NO_STAMP

MAX_PACKED_BYTES = MAX_BYTES_WITHOUT_SAMPLES + PAYLOADS * MAX_HELLO_BYTES
_HEAP_BYTES = 96 << 20
# Room for the datagrams that wait in reassembly, which may all be metered at once.
_SPARE_PARTS = reassembly.SLOTS + 4
_SPARE_HEAP = _SPARE_PARTS * MAX_HELLO_BYTES + TEXT_BYTES
_EMPTY = -1
_EARLIER_CONNECTIONS = 4
_DIGESTED_BYTES = 64

_STATE = np.dtype(
    [
        *integers("parts", "heap_used", "idle_us", "mix_secret"),
        ("hash_key", np.int64, 2),
        ("endpoints", np.int64, 5),
    ]
)


class FlowTable(NamedTuple):
    state: np.ndarray
    slots: np.ndarray  # open addressing: the newest part of each pair of endpoints
    parts: np.ndarray
    payloads: np.ndarray
    heap: Bytes
    packets: np.ndarray  # the one being read, and one put together from fragments
    payload: np.ndarray
    datagrams: np.ndarray
    bodies: Bytes


def new_table(capacity: int, idle_us: int, hash_key: bytes, mix_key: bytes) -> FlowTable:
    state = np.zeros(1, _STATE)
    state["idle_us"], state["mix_secret"] = idle_us, np.frombuffer(mix_key, "<i8")[0]
    state["hash_key"] = np.frombuffer(hash_key, "<i8")
    capacity += _SPARE_PARTS
    return FlowTable(
        state,
        np.full(2 << capacity.bit_length(), _EMPTY, np.int32),
        *new_parts(capacity),
        np.empty(_HEAP_BYTES, np.uint8),
        np.zeros(2, PACKET),
        np.zeros(1, PAYLOAD),
        *reassembly.new_slots(),
    )


def empty_table(table: FlowTable) -> None:
    table.slots.fill(_EMPTY)
    table.state["parts"] = table.state["heap_used"] = 0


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
    while slots[slot] != _EMPTY:
        held, difference = parts[slots[slot]].endpoints, 0
        for word in range(5):
            difference |= held[word] ^ ends[word]
        if difference == 0:
            break
        slot = slot + 1 & len(slots) - 1
    return slot


@inlined
def _find_part(
    slots: np.ndarray, parts: np.ndarray, state: Record, packet: Record
) -> tuple[int, int]:
    """The part that this packet belongs to, which is begun if need be, and the sender's side."""
    side, time = _orient(packet, state), packet.time
    opener, isn, syn_time = NEITHER, 0, NEVER
    if packet.flags & SYN:
        opener, isn, syn_time = side, packet.seq, time
        if packet.flags & ACK:
            opener, isn, syn_time = 1 - side, packet.ack - 1 & 0xFFFFFFFF, NEVER

    slot = _find_slot(slots, parts, state)
    index = int64(slots[slot])
    if index != _EMPTY:
        for _ in range(_EARLIER_CONNECTIONS):  # a packet written after a later connection's SYN
            part = parts[index]
            if time >= part.first or opener != NEITHER or part.opener == NEITHER:
                break
            if part.previous == _EMPTY:
                break
            index = part.previous
        part = parts[index]
        is_near = part.first - state.idle_us <= time <= part.last + state.idle_us
        is_same_epoch = time // EPOCH_US == part.first // EPOCH_US
        if not (is_near and is_same_epoch) or opens_another(part, opener, isn, syn_time):
            index = _EMPTY
    if index == _EMPTY:
        index = state.parts
        state.parts += 1
        part = parts[index]
        clear(part, time, side)
        for word in range(5):
            part.endpoints[word] = state.endpoints[word]
        part.previous, part.sample_until = slots[slot], SAMPLED_PAYLOADS
        slots[slot] = index
    add_handshake(parts[index], opener, isn, syn_time)
    return index, side


@kernel
def _udp_digest(frame: Bytes, packet: Record, secret: int) -> int:
    """Of what a router leaves alone: IP id, checksum and payload. 0 if they tell too little."""
    digest, word = mix(secret, packet.ident), 0
    end = min(packet.payload_at + _DIGESTED_BYTES, packet.end, len(frame))
    for at in range(packet.payload_at - 2, end):
        word = word << 8 | u8(frame, at)
        if (end - at) % 8 == 1:
            digest, word = mix(digest, word), 0
    has_evidence = packet.ident != 0 or end == packet.end or end - packet.payload_at >= 16
    return digest & 0xFFFFFFFF | 1 if has_evidence else 0


@kernel
def _keep_payload(table: FlowTable, index: int, side: int, frame: Bytes, packet: Record) -> None:
    state, part, payload = table.state[0], table.parts[index], table.payload[0]
    source, target = packet.source_port, packet.target_port
    content = frame[packet.payload_at : packet.end]
    payload.time, payload.side, payload.size = packet.time, side, packet.end - packet.payload_at
    payload.kind = kind = kind_of(content, packet.protocol, 443 in (source, target))
    payload.sample_at = payload.sample_size = 0
    if packet.protocol == TCP:
        payload.seq = packet.seq + (packet.flags & SYN != 0) & 0xFFFFFFFF
    else:
        payload.seq = _udp_digest(frame, packet, state.mix_secret)
    place = add_payload(part, table.payloads[index], payload)
    if place == NEITHER:
        return
    if kind == HELLO:
        part.sample_until = max(part.sample_until, place + SAMPLED_PAYLOADS)
    if place < part.sample_until:
        kept = table.payloads[index, place]
        size = worth_keeping(content, kind, packet.protocol, source, target)
        kept.sample_at, kept.sample_size = state.heap_used, size
        state.heap_used = copy(table.heap, state.heap_used, content, 0, size)


@inlined
def _add_packet(table: FlowTable, frame: Bytes, packet: Record, is_truncated: bool) -> None:
    index, side = _find_part(table.slots, table.parts, table.state[0], packet)
    part, time = table.parts[index], packet.time
    seq = packet.seq if packet.protocol == TCP else UNKNOWN_SEQ
    ack = packet.ack if packet.flags & ACK else UNKNOWN_SEQ
    if time < part.first or part.packets[0] + part.packets[1] == 0:
        part.first, part.first_side = time, side
        part.first_seqs[side], part.first_seqs[1 - side] = seq, ack
    if time >= part.last:
        part.last, part.last_seqs[side], part.last_seqs[1 - side] = time, seq, ack
    part.packets[side] += 1
    part.bytes[side] += packet.end - packet.ip_at
    part.truncated += is_truncated
    if packet.flags & (FIN | RST):
        part.closed_time = min(part.closed_time, time)
    if packet.end == packet.payload_at or packet.flags & RST:
        return
    # Most packets of a long flow stop here. Only one that is out of order can still find a place.
    if part.payloads < PAYLOADS or time < part.last:
        _keep_payload(table, index, side, frame, packet)


@kernel
def _meter_datagram(table: FlowTable, slot: int, outcomes: np.ndarray) -> None:
    datagram, packet = table.datagrams[slot], table.packets[1]
    if not datagram.has_first:
        datagram.fragments = 0
        return
    is_truncated = datagram.truncated != 0
    body = table.bodies[slot][: reassembly.take_datagram(datagram, packet)]
    layer = IP_PROTOCOL + packet.protocol
    outcome = decode(body, int64(0), layer, packet.end, packet, boolean(False))
    outcomes[~outcome] += 1
    if outcome == IN_FLOW:
        _add_packet(table, body, packet, is_truncated)


@kernel
def _meter_fragment(table: FlowTable, frame: Bytes, packet: Record, outcomes: np.ndarray) -> None:
    tag = reassembly.datagram_tag(packet, table.state[0].mix_secret)
    slot = tag & reassembly.SLOTS - 1
    datagram = table.datagrams[slot]
    if datagram.fragments and not reassembly.is_for(datagram, tag, packet.time):
        _meter_datagram(table, slot, outcomes)
    if not reassembly.add_fragment(datagram, table.bodies[slot], tag, frame, packet):
        outcomes[~LATER_FRAGMENT] += 1
    if datagram.received == datagram.total:
        _meter_datagram(table, slot, outcomes)


@entry_point
def meter_records(
    table: FlowTable, data: Bytes, records: np.ndarray, outcomes: np.ndarray, is_last: bool
) -> int:
    """Meter records and count their outcomes. Return how many were done before the table filled.

    After the last records of a piece, the datagrams that are still incomplete are metered too.
    """
    state, packet = table.state[0], table.packets[0]
    most_parts, most_heap = len(table.parts) - _SPARE_PARTS, len(table.heap) - _SPARE_HEAP
    for done in range(len(records)):
        if state.parts >= most_parts or state.heap_used >= most_heap:
            return done
        record = records[done]
        frame = data[record.at : record.at + record.captured]
        layer, at = first_layer(frame, record.link)
        packet.time, outcome = record.time, NO_TIME
        if record.time != NO_STAMP:
            outcome = decode(frame, at, layer, record.wire, packet, boolean(True))
        if outcome == FRAGMENT:
            _meter_fragment(table, frame, packet, outcomes)
            continue
        outcomes[~outcome] += 1
        if outcome == IN_FLOW:
            _add_packet(table, frame, packet, packet.end > len(frame))
    if is_last:
        for slot in range(reassembly.SLOTS):
            _meter_datagram(table, slot, outcomes)
    return len(records)


@entry_point
def hash_endpoints(table: FlowTable) -> None:
    state = table.state[0]
    for part in table.parts[: state.parts]:
        part.endpoints_hash = siphash(state.hash_key, part.endpoints)


@entry_point
def pack_parts(
    table: FlowTable, engine: Record, chosen: np.ndarray, order: int, data: Bytes, ends: np.ndarray
) -> int:
    """Pack the chosen parts while there is room, noting where each ends. Return how many."""
    at = 0
    for done in range(len(chosen)):
        if at + MAX_PACKED_BYTES > len(data):
            return done
        part = table.parts[chosen[done]]
        payloads = table.payloads[chosen[done]][: part.payloads]
        read_hello(part, payloads, table.heap, engine, boolean(False))
        if part.hello_time != NEVER:
            for payload in payloads:
                payload.sample_size = 0
        part.order = order + chosen[done]
        at = ends[done] = pack(data, at, part, payloads, table.heap)
    return len(chosen)
