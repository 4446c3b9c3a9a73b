"""Joins parts into flows. The result depends on the packets, not on how they were cut up."""

from typing import NamedTuple

import numpy as np

from flowdrift.capture.kernels.engine import VERDICT_BYTES
from flowdrift.capture.kernels.hashes import mix
from flowdrift.capture.kernels.hello import MAX_NAME_BYTES
from flowdrift.capture.kernels.identify import identify
from flowdrift.capture.kernels.jit import (
    Bytes,
    Record,
    copy,
    entry_point,
    int64,
    integers,
    kernel,
    put,
)
from flowdrift.capture.kernels.layers import TCP
from flowdrift.capture.kernels.packing import MAX_BYTES_WITHOUT_SAMPLES, STORED, pack, unpack
from flowdrift.capture.kernels.parts import (
    EPOCH_US,
    JUMP_BYTES,
    MIDWAY,
    NEITHER,
    NEVER,
    NO_CONTEXT,
    NO_GAP_US,
    UNKNOWN_SEQ,
    add_handshake,
    add_payload,
    clear,
    is_keep_alive,
    opens_another,
    port_of,
    protocol_of,
    seq_distance,
)
from flowdrift.capture.kernels.sides import (
    address_of,
    client_side,
    has_private_address,
    is_at_home,
    saw_start,
)
from flowdrift.tables.traffic import SEQUENCE_LENGTH

ID_CHARACTERS = 32
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)

ROW = np.dtype(
    [
        *integers("start_time", "end_time", "client_port", "server_port", "protocol", "saw_start"),
        *integers("client_packets", "client_bytes", "server_packets", "server_bytes"),
        *integers("truncated_packets", "lost_segments", "repeated_packets"),
        *integers("has_hello", "client_side", "from_home", "realm", "server_context"),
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
        dpi_protocols=room(VERDICT_BYTES),
        states=room(MAX_BYTES_WITHOUT_SAMPLES),
    )


@kernel
def _are_far(one: int, other: int) -> bool:
    return UNKNOWN_SEQ not in (one, other) and abs(seq_distance(one, other)) >= JUMP_BYTES


@kernel
def _jumps(flow: Record, part: Record) -> bool:
    """Whether the streams resume far from where they stopped.

    A file is missing then. If it shows one connection, it joins the two when it comes; but if the
    ports were reused in it, a join could not be undone. One stream is enough, unless the part has
    no payload: middleboxes send empty packets with any number.
    """
    far = 0
    for side in range(2):
        far += _are_far(flow.last_seqs[side], part.first_seqs[side])
    is_far = far >= (1 if part.payloads else 2)
    return is_far and part.opener == NEITHER and part.first - flow.last >= NO_GAP_US


@kernel
def _is_too_long(flow: Record, part: Record) -> bool:
    return part.last // EPOCH_US > flow.first // EPOCH_US + 1


@kernel
def _continues(flow: Record, part: Record, idle_us: int) -> bool:
    if part.first == flow.first:  # the two would share an id
        return True
    if part.first - flow.last > idle_us or _is_too_long(flow, part):
        return False
    return not (opens_another(flow, part.opener, part.isn, part.syn_time) or _jumps(flow, part))


@kernel
def _add_counters(flow: Record, part: Record, entry: Record) -> int:
    """Return how many of the part's packets other parts hold too."""
    is_earliest, added = flow.lasts[0] + flow.lasts[1] < 0, 0
    for side in range(2):
        if is_earliest:
            flow.first_seqs[side] = part.first_seqs[side]
        is_stray = part.payloads == 0 and _are_far(flow.last_seqs[side], part.last_seqs[side])
        if part.last >= flow.last and not is_stray:
            flow.last_seqs[side] = part.last_seqs[side]
        if part.contexts[side] != NO_CONTEXT and part.lasts[side] >= flow.lasts[side]:
            flow.contexts[side] = part.contexts[side]
        flow.firsts[side] = min(flow.firsts[side], part.firsts[side])
        flow.lasts[side] = max(flow.lasts[side], part.lasts[side])
        if part.packets[side] > entry.repeated_packets[side]:
            added += part.packets[side] - entry.repeated_packets[side]
            flow.packets[side] += part.packets[side] - entry.repeated_packets[side]
            flow.bytes[side] += max(0, part.bytes[side] - entry.repeated_bytes[side])
    flow.last, flow.closed_time = max(flow.last, part.last), min(flow.closed_time, part.closed_time)
    flow.truncated += min(part.truncated, added)
    return part.packets[0] + part.packets[1] - added


@kernel
def _has_copy(kept: np.ndarray, payload: Record) -> bool:
    for other in kept:
        if other.time == payload.time and other.side == payload.side and other.size == payload.size:
            return True
    return False


@kernel
def _add_payloads(flow: Record, kept: np.ndarray, payloads: np.ndarray, are_copies: bool) -> None:
    """Copies of a UDP packet that were cut to other lengths have other digests."""
    before = flow.payloads
    for payload in payloads:
        is_later = protocol_of(flow) == TCP and payload.time > flow.last
        if is_later and is_keep_alive(flow, int64(payload.side), payload.seq, payload.size):
            continue
        if before == 0:  # a part holds no repeats of its own
            kept[flow.payloads] = payload
            flow.payloads += 1
        elif not (are_copies and _has_copy(kept[: flow.payloads], payload)):
            add_payload(flow, kept, payload)


@kernel
def _absorb(flow: Record, part: Record) -> None:
    for word in range(4 if part.order == STORED else 0, 5):
        flow.endpoints[word] = part.endpoints[word]
    for word in range(4 if part.softwire[0] and not flow.softwire[0] else 0):
        flow.softwire[word] = part.softwire[word]
    add_handshake(flow, part.opener, part.isn, part.syn_time)
    if part.hello_time < flow.hello_time or (flow.dpi_size == 0 and part.dpi_size):
        flow.hello_time, flow.hello_side = part.hello_time, part.hello_side
        flow.name_at, flow.name_size = part.name_at, part.name_size
        flow.dpi_at, flow.dpi_size = part.dpi_at, part.dpi_size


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
def _write_id(ids: Bytes, row: int, flow: Record, entry: Record) -> None:
    """It begins with the hash of the endpoints, by which a later run finds the flow again."""
    at, start = row * ID_CHARACTERS, flow.first
    if entry.is_tied:
        start = mix(mix(start, entry.contexts[0]), entry.contexts[1])
    for word in (flow.endpoints_hash, mix(flow.endpoints_hash, start)):
        for shift in range(60, -4, -4):
            ids[at] = _HEX[word >> shift & 15]
            at += 1


@kernel
def _write_ends(out: Columns, number: int, flow: Record, client: int, entry: Record) -> None:
    row = out.rows[number + 1]
    for addresses, side in ((out.clients, client), (out.servers, 1 - client)):
        high, low = address_of(flow, side)
        put(addresses, put(addresses, 16 * number, 8, high), 8, low)
    ours = client if has_private_address(flow, client) else 1 - client
    is_shared = entry.has_rivals and has_private_address(flow, ours) and not is_at_home(flow, ours)
    row.realm = max(flow.contexts[ours], 0) if is_shared else 0
    # Between two private addresses, either end of the tunnel may be the home.
    row.from_home = is_at_home(flow, client) and not is_at_home(flow, 1 - client)
    row.client_side = client
    row.server_context = flow.contexts[1 - client]


@kernel
def _write_row(
    out: Columns, number: int, flow: Record, client: int, payloads: np.ndarray, heap: Bytes
) -> None:
    row, before, server = out.rows[number + 1], out.rows[number], 1 - client
    row.has_hello = flow.hello_time != NEVER
    row.start_time, row.end_time, row.protocol = flow.first, flow.last, protocol_of(flow)
    row.client_port, row.server_port = port_of(flow, client), port_of(flow, server)
    row.client_packets, row.client_bytes = flow.packets[client], flow.bytes[client]
    row.server_packets, row.server_bytes = flow.packets[server], flow.bytes[server]
    row.saw_start, row.truncated_packets = saw_start(flow, payloads, client), flow.truncated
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


@kernel
def _trim(flow: Record, kept: np.ndarray) -> None:
    if flow.payloads >= SEQUENCE_LENGTH:
        flow.payloads = SEQUENCE_LENGTH
        if kept[SEQUENCE_LENGTH - 1].time < flow.hello_time < NEVER:  # too late to be its own
            flow.hello_time, flow.hello_side = NEVER, NEITHER
            flow.name_size = flow.dpi_size = 0


@entry_point
def stitch(
    heap: Bytes,
    index: np.ndarray,
    idle_us: int,
    networks: np.ndarray,
    parts: np.ndarray,
    payloads: np.ndarray,
    engine: Record,
    out: Columns,
    joined: np.ndarray,
) -> tuple[int, int]:
    """Write flows until `out` is full. Return how many, and how many parts they used up.

    `index` lists the packed parts in `heap` by hash, track and time. Stored flows that no part
    joins are left out; for all other parts, `joined` gets the number of their row.
    """
    flow, kept, part, incoming = parts[0], payloads[0], parts[1], payloads[1]
    rows = done = 0
    was_cut = False
    if len(index):
        unpack(heap, index[0].at, part, incoming)
    while done < len(index) and rows < len(out.rows) - 1:
        clear(flow, part.first, part.first_side)
        flow.endpoints_hash, flow.endpoints[4] = part.endpoints_hash, part.endpoints[4]
        flow.last_seqs[0] = flow.last_seqs[1] = UNKNOWN_SEQ
        head, began, repeats, is_changed, goes_on = index[done], done, 0, False, True
        while goes_on and _continues(flow, part, idle_us):
            are_copies = index[done].rank != head.rank or repeats > 0
            _add_payloads(flow, kept, incoming[: part.payloads], are_copies)
            repeats += _add_counters(flow, part, index[done])
            _absorb(flow, part)
            is_changed |= part.order != STORED
            done += 1
            goes_on = done < len(index)
            if goes_on:
                unpack(heap, index[done].at, part, incoming)
                goes_on = index[done].hash == head.hash and index[done].track == head.track
        if was_cut and flow.payloads and protocol_of(flow) != TCP:
            kept[0].kind = MIDWAY
        was_cut = goes_on and part.first - flow.last <= idle_us and _is_too_long(flow, part)
        if not is_changed or flow.packets[0] + flow.packets[1] == 0:
            continue
        joined[began:done].fill(rows)
        _trim(flow, kept)
        own = kept[: flow.payloads]
        identify(flow, own, heap, engine)
        client = client_side(flow, own, networks)
        _write_id(out.ids, rows, flow, head)
        _write_ends(out, rows, flow, client, head)
        _write_row(out, rows, flow, client, own, heap)
        out.rows[rows + 1].repeated_packets = repeats
        rows += 1
    return rows, done
