"""What one flow can tell of another: DNS answers, and addresses that several networks use.

Notes are shuffled by a keyed hash of addresses, so that each part's question meets its answer.
"""

import numpy as np

from flowdrift.capture.kernels import dns
from flowdrift.capture.kernels.hashes import mix, siphash
from flowdrift.capture.kernels.jit import Bytes, Record, int64, kernel, u16
from flowdrift.capture.kernels.layers import TCP
from flowdrift.capture.kernels.parts import NEITHER, port_of
from flowdrift.capture.kernels.sides import (
    address_of,
    client_side,
    has_private_address,
    is_at_home,
    known_client,
)
from flowdrift.capture.note_layout import ALIAS, LOOKUP, QUESTION, USE

MOST_ANSWERS = 64
NOTES_A_PART = 3


@kernel
def stored_context(state: Record, context: int) -> int:
    """Keyed, since it can tell a subscriber's line. It keeps its lowest bit, and 0 stays 0."""
    if context == 0:
        return 0
    state.words[0] = context
    return siphash(state.hash_key, state.words[:1]) & 0xFFFFFFFE | context & 1


@kernel
def _new_note(state: Record, notes: np.ndarray, kind: int, words: int, time: int) -> Record:
    note = notes[state.notes]
    state.notes += 1
    note.kind, note.key = kind, siphash(state.hash_key, state.words[:words])
    note.time = note.until = time
    note.part = note.next_key = note.opening = note.context = 0
    note.side = note.name_at = note.name_size = 0
    return note


@kernel
def _set_pair(state: Record, client: tuple[int, int], server: tuple[int, int]) -> None:
    """An IPv6 client may look a name up from one address of its /64 and connect from another."""
    state.words[0], state.words[1] = client[0], 0 if client[0] else client[1]
    state.words[2], state.words[3] = server


@kernel
def note_answers(
    state: Record,
    notes: np.ndarray,
    heap: Bytes,
    part: Record,
    side: int,
    frame: Bytes,
    packet: Record,
) -> None:
    """Of a packet that `side` sent from the port of DNS."""
    message = frame[packet.payload_at + 2 * (packet.protocol == TCP) : packet.end]
    name_at, before, client = state.heap_used, state.notes, address_of(part, 1 - side)
    size, at = dns.read_question(message, heap, name_at)
    context = stored_context(state, packet.context)
    for _ in range(min(u16(message, 6), MOST_ANSWERS) if size else 0):
        at, kind, high, low = dns.read_answer(message, at)
        if at == dns.NO_MORE:
            break
        if kind == dns.CNAME:
            _set_pair(state, client, (high, low))
            note = _new_note(state, notes, int64(ALIAS), int64(4), packet.time)
        elif high or low:
            _set_pair(state, client, (int64(-1), dns.name_digest(message, int64(dns.HEADER_BYTES))))
            note = _new_note(state, notes, int64(LOOKUP), int64(4), packet.time)
            _set_pair(state, client, (high, low))
            note.next_key = siphash(state.hash_key, state.words[:4])
        else:
            continue
        note.context, note.name_at, note.name_size = context, name_at, size
    state.heap_used += size * (state.notes > before)


@kernel
def _ask(
    state: Record, notes: np.ndarray, kind: int, words: int, part: Record, side: int
) -> Record:
    note = _new_note(state, notes, kind, words, part.first)
    note.part, note.next_key, note.side = part.order, part.endpoints_hash, side
    return note


@kernel
def note_part(
    state: Record, notes: np.ndarray, part: Record, payloads: np.ndarray, networks: np.ndarray
) -> None:
    """Ask what its client looked up, and whether its subscriber's address is another's too."""
    client = known_client(part)
    for side in range(2):
        if client in (side, NEITHER) and port_of(part, 1 - side) != dns.PORT:
            _set_pair(state, address_of(part, side), address_of(part, 1 - side))
            _ask(state, notes, int64(QUESTION), int64(4), part, side)
    if max(part.contexts[0], part.contexts[1]) <= 0:
        return
    side = client_side(part, payloads, networks)
    side = side if has_private_address(part, side) else 1 - side
    if part.contexts[side] > 0 and has_private_address(part, side) and not is_at_home(part, side):
        state.words[0], state.words[1] = address_of(part, side)
        note = _ask(state, notes, int64(USE), int64(2), part, side)
        note.until, note.context = part.last, part.contexts[side]
        note.opening = mix(part.endpoints_hash, part.isn) if part.opener == side else 0
