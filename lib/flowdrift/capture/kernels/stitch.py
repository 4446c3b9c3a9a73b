"""Joins parts into flows. The result depends on the packets, not on how they were cut up."""

from typing import NamedTuple

import numpy as np

from flowdrift.capture.kernels.decode import TCP
from flowdrift.capture.kernels.engine import PROTOCOL_BYTES
from flowdrift.capture.kernels.hashes import mix
from flowdrift.capture.kernels.hello import MAX_NAME_BYTES
from flowdrift.capture.kernels.identify import identify
from flowdrift.capture.kernels.jit import Bytes, Record, copy, entry_point, integers, kernel, put
from flowdrift.capture.kernels.packing import MAX_BYTES_WITHOUT_SAMPLES, STORED, pack, unpack
from flowdrift.capture.kernels.parts import (
    EPOCH_US,
    HELLO,
    MID_QUIC,
    NEITHER,
    NEVER,
    NO_GAP_US,
    UNKNOWN_SEQ,
    add_handshake,
    add_payload,
    clear,
    opens_another,
    port_of,
    protocol_of,
    seq_distance,
)
from flowdrift.tables.traffic import SEQUENCE_LENGTH

ID_CHARACTERS = 32
_JUMP_BYTES = 16 << 20
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)

ROW = np.dtype(
    [
        *integers("start_time", "end_time", "client_port", "server_port", "protocol", "saw_start"),
        *integers("client_packets", "client_bytes", "server_packets", "server_bytes"),
        *integers("truncated_packets", "lost_segments"),
        # Where the row's share of each variable-length column ends. Row 0 only holds the zeros.
        *integers("sizes_end", "name_end", "dpi_end", "state_end"),
    ]
)


class Columns(NamedTuple):
    rows: np.ndarray
    ids: Bytes
    clients: Bytes
    servers: Bytes
    sizes: np.ndarray
    gaps_ms: np.ndarray
    names: Bytes
    dpi_protocols: Bytes
    states: Bytes


def new_columns(rows: int) -> Columns:
    def room(each: int, kind: type = np.uint8) -> np.ndarray:
        return np.empty(rows * each, kind)

    return Columns(
        np.zeros(rows + 1, ROW),
        ids=room(ID_CHARACTERS),
        clients=room(16),
        servers=room(16),
        sizes=room(SEQUENCE_LENGTH, np.int32),
        gaps_ms=room(SEQUENCE_LENGTH, np.float32),
        names=room(MAX_NAME_BYTES),
        dpi_protocols=room(PROTOCOL_BYTES),
        states=room(MAX_BYTES_WITHOUT_SAMPLES),
    )


@kernel
def _jumps(flow: Record, part: Record) -> bool:
    """Whether both streams resume far from where they stopped.

    Then the ports were reused in a file that has yet to arrive, and a join could not be undone.
    """
    for side in range(2):
        stopped, resumed = flow.last_seqs[side], part.first_seqs[side]
        if UNKNOWN_SEQ in (stopped, resumed) or abs(seq_distance(resumed, stopped)) < _JUMP_BYTES:
            return False
    return part.opener == NEITHER and part.first - flow.last >= NO_GAP_US


@kernel
def _continues(flow: Record, part: Record, idle_us: int) -> bool:
    if part.endpoints_hash != flow.endpoints_hash:
        return False
    if part.first == flow.first:  # the two would share an id
        return True
    if part.first - flow.last > idle_us or part.first // EPOCH_US > flow.first // EPOCH_US + 1:
        return False
    return not (opens_another(flow, part.opener, part.isn, part.syn_time) or _jumps(flow, part))


@kernel
def _absorb(flow: Record, kept: np.ndarray, part: Record, payloads: np.ndarray) -> None:
    for word in range(4 if part.order == STORED else 0, 5):
        flow.endpoints[word] = part.endpoints[word]
    is_earliest = flow.packets[0] + flow.packets[1] == 0
    for side in range(2):
        if is_earliest:
            flow.first_seqs[side] = part.first_seqs[side]
        if part.last >= flow.last:
            flow.last_seqs[side] = part.last_seqs[side]
        flow.packets[side] += part.packets[side]
        flow.bytes[side] += part.bytes[side]
    flow.last, flow.closed_time = max(flow.last, part.last), min(flow.closed_time, part.closed_time)
    flow.truncated += part.truncated
    add_handshake(flow, part.opener, part.isn, part.syn_time)
    if part.hello_time < flow.hello_time or (flow.dpi_size == 0 and part.dpi_size):
        flow.hello_time, flow.hello_side = part.hello_time, part.hello_side
        flow.name_at, flow.name_size = part.name_at, part.name_size
        flow.dpi_at, flow.dpi_size = part.dpi_at, part.dpi_size
    is_empty = flow.payloads == 0
    for payload in payloads[: part.payloads]:
        if is_empty:  # a part holds no repeats of its own
            kept[flow.payloads] = payload
            flow.payloads += 1
        else:
            add_payload(flow, kept, payload)


@kernel
def _client_side(flow: Record) -> int:
    if flow.opener != NEITHER:
        return flow.opener
    if flow.hello_side != NEITHER:
        return flow.hello_side
    return 1 if port_of(flow, 1) > port_of(flow, 0) else flow.first_side


@kernel
def _saw_start(flow: Record, payloads: np.ndarray, client: int) -> bool:
    if flow.opener != NEITHER:
        return True
    if len(payloads) == 0:
        return False
    first = payloads[0]
    if first.kind == HELLO or protocol_of(flow) == TCP:
        return first.kind == HELLO
    return first.side == client and first.kind != MID_QUIC


@kernel
def _count_holes(flow: Record, payloads: np.ndarray) -> int:
    """Payloads that follow on from nothing, though their side had sent before."""
    holes = 0
    for payload in payloads:
        since_syn = seq_distance(payload.seq, flow.isn) - 1 if payload.side == flow.opener else 0
        has_earlier, follows_on = since_syn > 0, False
        for other in payloads[::-1]:
            ahead = seq_distance(payload.seq, other.seq)
            if other.side == payload.side and ahead > 0:
                has_earlier, follows_on = True, ahead <= other.size
                if follows_on:
                    break
        holes += has_earlier and not follows_on
    return holes


@kernel
def _write_id(ids: Bytes, row: int, endpoints_hash: int, first: int) -> None:
    """It begins with the hash of the endpoints, by which a later run finds the flow again."""
    at = row * ID_CHARACTERS
    for word in (endpoints_hash, mix(endpoints_hash, first)):
        for shift in range(60, -4, -4):
            ids[at] = _HEX[word >> shift & 15]
            at += 1


@kernel
def _write_row(out: Columns, number: int, flow: Record, payloads: np.ndarray, heap: Bytes) -> None:
    row, before = out.rows[number + 1], out.rows[number]
    client = _client_side(flow)
    server = 1 - client
    _write_id(out.ids, number, flow.endpoints_hash, flow.first)
    for word in range(2):
        put(out.clients, 16 * number + 8 * word, 8, flow.endpoints[2 * client + word])
        put(out.servers, 16 * number + 8 * word, 8, flow.endpoints[2 * server + word])
    row.start_time, row.end_time, row.protocol = flow.first, flow.last, protocol_of(flow)
    row.client_port, row.server_port = port_of(flow, client), port_of(flow, server)
    row.client_packets, row.client_bytes = flow.packets[client], flow.bytes[client]
    row.server_packets, row.server_bytes = flow.packets[server], flow.bytes[server]
    row.saw_start, row.truncated_packets = _saw_start(flow, payloads, client), flow.truncated
    row.lost_segments = _count_holes(flow, payloads) if row.protocol == TCP else 0

    at = before.sizes_end
    for index in range(len(payloads)):
        payload = payloads[index]
        out.sizes[at + index] = payload.size if payload.side == client else -payload.size
        out.gaps_ms[at + index] = (payload.time - payloads[max(index - 1, 0)].time) / 1000
    row.sizes_end = at + len(payloads)
    row.name_end = copy(out.names, before.name_end, heap, flow.name_at, flow.name_size)
    row.dpi_end = copy(out.dpi_protocols, before.dpi_end, heap, flow.dpi_at, flow.dpi_size)
    flow.order = STORED
    if flow.hello_time != NEVER:
        flow.hello_time = flow.first  # the same, whichever segment gave the name
    row.state_end = pack(out.states, before.state_end, flow, payloads, heap)


@entry_point
def stitch(
    heap: Bytes,
    index: np.ndarray,
    idle_us: int,
    parts: np.ndarray,
    payloads: np.ndarray,
    engine: Record,
    out: Columns,
    is_written: np.ndarray,
) -> tuple[int, int]:
    """Write flows until `out` is full. Return how many, and how many parts they used up.

    `index` lists the packed parts in `heap` by hash and time. Stored flows that gain nothing are
    left out; all other parts are marked in `is_written`.
    """
    flow, kept, part, incoming = parts[0], payloads[0], parts[1], payloads[1]
    rows = done = 0
    if len(index):
        unpack(heap, index[0].at, part, incoming)
    while done < len(index) and rows < len(out.rows) - 1:
        clear(flow, part.first, part.first_side)
        flow.endpoints_hash, began, is_changed = part.endpoints_hash, done, False
        while done < len(index) and _continues(flow, part, idle_us):
            _absorb(flow, kept, part, incoming)
            is_changed |= part.order != STORED
            done += 1
            if done < len(index):
                unpack(heap, index[done].at, part, incoming)
        if not is_changed:
            continue
        for used in range(began, done):
            is_written[used] = True
        if flow.payloads >= SEQUENCE_LENGTH:
            flow.payloads = SEQUENCE_LENGTH
            if kept[SEQUENCE_LENGTH - 1].time < flow.hello_time < NEVER:  # too late to be its own
                flow.hello_time, flow.hello_side = NEVER, NEITHER
                flow.name_size = flow.dpi_size = 0
        identify(flow, kept[: flow.payloads], heap, engine)
        _write_row(out, rows, flow, kept[: flow.payloads], heap)
        rows += 1
    return rows, done
