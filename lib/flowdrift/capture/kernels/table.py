"""The flow table: packets in, parts out. When it fills it is emptied, which loses nothing."""

from typing import NamedTuple

import numpy as np

from flowdrift.capture.kernels import dns, reassembly
from flowdrift.capture.kernels.decode import decode
from flowdrift.capture.kernels.hashes import mix, siphash
from flowdrift.capture.kernels.hello import kind_of, may_be_short_header, worth_keeping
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
    prefetch,
    u8,
)
from flowdrift.capture.kernels.layers import (
    ACK,
    FIN,
    FRAGMENT,
    IN_FLOW,
    IP_PROTOCOL,
    LATER_FRAGMENT,
    LAYERS,
    NO_TIME,
    NOT_IP,
    OTHER_PROTOCOL,
    PACKET,
    RST,
    SYN,
    TCP,
)
from flowdrift.capture.kernels.links import first_layer
from flowdrift.capture.kernels.lookup import EMPTY, find_part
from flowdrift.capture.kernels.notes import (
    MOST_ANSWERS,
    NOTES_A_PART,
    note_answers,
    note_part,
    stored_context,
)
from flowdrift.capture.kernels.packing import MAX_BYTES_WITHOUT_SAMPLES, pack
from flowdrift.capture.kernels.parts import (
    HELLO,
    LONG_HEADER,
    MAX_HELLO_BYTES,
    NEITHER,
    NEVER,
    PAYLOAD,
    PAYLOADS,
    UNKNOWN_SEQ,
    add_payload,
    is_keep_alive,
    new_parts,
)
from flowdrift.capture.kernels.records import NO_STAMP
from flowdrift.capture.kernels.tunnels import find_inner_ip
from flowdrift.capture.note_layout import NOTE

MAX_PACKED_BYTES = MAX_BYTES_WITHOUT_SAMPLES + PAYLOADS * MAX_HELLO_BYTES
_HEAP_BYTES = 96 << 20
# Room for the datagrams that wait in reassembly, which may all be metered at once.
_SPARE_PARTS = reassembly.SLOTS + 4
_SPARE_HEAP = _SPARE_PARTS * (MAX_HELLO_BYTES + TEXT_BYTES)
_MOST_ANSWER_NOTES = 500_000
_SURVEYED = 256  # a piece's first packets, and from then on one in so many
_FETCHED_AHEAD = 4
_DIGESTED_BYTES = 64

_STATE = np.dtype(
    [
        *integers("parts", "heap_used", "notes", "idle_us", "mix_secret", "packets", "surveyed"),
        ("hash_key", np.int64, 2),
        ("endpoints", np.int64, 5),
        ("words", np.int64, 4),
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
    notes: np.ndarray
    dead_ends: np.ndarray  # packets by the layer past which they could not be read
    tunnel_ports: np.ndarray  # surveyed packets that hold IP in UDP, by both of their ports


def new_table(capacity: int, idle_us: int, hash_key: bytes, mix_key: bytes) -> FlowTable:
    state = np.zeros(1, _STATE)
    state["idle_us"], state["mix_secret"] = idle_us, np.frombuffer(mix_key, "<i8")[0]
    state["hash_key"] = np.frombuffer(hash_key, "<i8")
    capacity += _SPARE_PARTS
    return FlowTable(
        state,
        np.full(2 << capacity.bit_length(), EMPTY, np.int32),
        *new_parts(capacity),
        np.empty(_HEAP_BYTES, np.uint8),
        np.zeros(2, PACKET),
        np.zeros(1, PAYLOAD),
        *reassembly.new_slots(),
        np.empty(_MOST_ANSWER_NOTES + _SPARE_PARTS * MOST_ANSWERS + capacity * NOTES_A_PART, NOTE),
        np.zeros(LAYERS, np.int64),
        np.zeros(1 << 16, np.int64),
    )


def empty_table(table: FlowTable) -> None:
    table.slots.fill(EMPTY)
    table.state["parts"] = table.state["heap_used"] = table.state["notes"] = 0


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
    payload.kind = kind = kind_of(content, int64(payload.size), packet.protocol, source, target)
    payload.sample_at = payload.sample_size = 0
    if packet.protocol == TCP:
        payload.seq = packet.seq + (packet.flags & SYN != 0) & 0xFFFFFFFF
    else:
        payload.seq = _udp_digest(frame, packet, state.mix_secret)
    place = add_payload(part, table.payloads[index], payload)
    if place == NEITHER:
        return
    if kind in (HELLO, LONG_HEADER):
        part.sample_until = max(part.sample_until, place + SAMPLED_PAYLOADS)
    if place < max(part.sample_until, SAMPLED_PAYLOADS):
        kept = table.payloads[index, place]
        size = worth_keeping(content, kind, packet.protocol, source, target)
        kept.sample_at, kept.sample_size = state.heap_used, size
        state.heap_used = copy(table.heap, state.heap_used, content, 0, size)


@kernel
def _closes(frame: Bytes, packet: Record) -> bool:
    return packet.protocol == TCP or may_be_short_header(frame[packet.payload_at : packet.end])


@inlined
def _add_packet(table: FlowTable, frame: Bytes, packet: Record, is_truncated: bool) -> None:
    index, side = find_part(table.slots, table.parts, table.state[0], frame, packet)
    part, time, size = table.parts[index], packet.time, packet.end - packet.payload_at
    seq = packet.seq if packet.protocol == TCP else UNKNOWN_SEQ
    ack = packet.ack if packet.flags & ACK else UNKNOWN_SEQ
    if time < part.first or part.packets[0] + part.packets[1] == 0:
        part.first, part.first_side = time, side
        part.first_seqs[side], part.first_seqs[1 - side] = seq, ack
    elif size == 1 and packet.protocol == TCP and time >= part.last:
        size = 0 if is_keep_alive(part, side, seq, size) else 1
    if time >= part.last:
        part.last_seqs[side] = seq + 1 & 0xFFFFFFFF if packet.flags & SYN else seq
        part.last, part.last_seqs[1 - side] = time, ack
    part.firsts[side], part.lasts[side] = min(part.firsts[side], time), max(part.lasts[side], time)
    part.contexts[side] = packet.context
    part.packets[side] += 1
    part.bytes[side] += packet.end - packet.ip_at
    part.truncated += is_truncated
    may_close = packet.protocol != TCP or packet.flags & (FIN | RST) != 0
    if may_close and time < part.closed_time and _closes(frame, packet):
        part.closed_time = time
    if size == 0 or packet.flags & RST:
        return
    if packet.source_port == dns.PORT:
        note_answers(table.state[0], table.notes, table.heap, part, side, frame, packet)
    # Most packets of a long flow stop here. Only one that is out of order can still find a place.
    if part.payloads < PAYLOADS or time < part.last:
        _keep_payload(table, index, side, frame, packet)


@inlined
def _count(dead_ends: np.ndarray, packet: Record, outcome: int, outcomes: np.ndarray) -> None:
    outcomes[~outcome] += 1
    if outcome in (NOT_IP, OTHER_PROTOCOL):
        dead_ends[packet.layer] += 1


@kernel
def _survey(state: Record, tunnel_ports: np.ndarray, frame: Bytes, packet: Record) -> None:
    state.surveyed += 1
    if packet.protocol != TCP and find_inner_ip(frame, packet.payload_at, packet.end) >= 0:
        tunnel_ports[packet.source_port] += packet.source_port != packet.target_port
        tunnel_ports[packet.target_port] += 1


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
    _count(table.dead_ends, packet, outcome, outcomes)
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
    state, packet, dead_ends = table.state[0], table.packets[0], table.dead_ends
    most_parts, most_heap = len(table.parts) - _SPARE_PARTS, len(table.heap) - _SPARE_HEAP
    for done in range(len(records)):
        if state.parts >= most_parts or state.heap_used >= most_heap:
            return done
        if state.notes >= _MOST_ANSWER_NOTES:
            return done
        record = records[done]
        prefetch(data, records[min(done + _FETCHED_AHEAD, len(records) - 1)].at)
        frame = data[record.at : record.at + record.captured]
        layer, at = first_layer(frame, record.link)
        packet.time, packet.context, packet.in_softwire, outcome = record.time, 0, False, NO_TIME
        if record.time != NO_STAMP:
            outcome = decode(frame, at, layer, record.wire, packet, boolean(True))
        if outcome == FRAGMENT:
            _meter_fragment(table, frame, packet, outcomes)
            continue
        _count(dead_ends, packet, outcome, outcomes)
        if outcome == IN_FLOW:
            _add_packet(table, frame, packet, packet.end > len(frame))
            state.packets += 1
            if state.packets < _SURVEYED or state.packets & _SURVEYED - 1 == 0:
                _survey(state, table.tunnel_ports, frame, packet)
    if is_last:
        for slot in range(reassembly.SLOTS):
            _meter_datagram(table, slot, outcomes)
    return len(records)


@entry_point
def hash_endpoints(table: FlowTable) -> None:
    state = table.state[0]
    for part in table.parts[: state.parts]:
        part.endpoints_hash = siphash(state.hash_key, part.endpoints)
        for side in range(2):
            if part.packets[side]:
                part.contexts[side] = stored_context(state, part.contexts[side])


@entry_point
def pack_parts(
    table: FlowTable,
    engine: Record,
    networks: np.ndarray,
    chosen: np.ndarray,
    order: int,
    rank: int,
    data: Bytes,
    ends: np.ndarray,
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
        part.order, part.rank = order + chosen[done], rank
        note_part(table.state[0], table.notes, part, payloads, networks)
        at = ends[done] = pack(data, at, part, payloads, table.heap)
    return len(chosen)
