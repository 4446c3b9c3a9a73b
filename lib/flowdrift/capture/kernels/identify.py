"""Gives a part its server name or HTTP host, and the verdict of an engine that is shown little.

Both texts are written to the last TEXT_BYTES of the heap, and last until the next call.
"""

import numpy as np

from flowdrift.capture.kernels import engine as dpi
from flowdrift.capture.kernels.hello import (
    MAX_NAME_BYTES,
    find_name,
    is_whole,
    join_records,
    join_stream,
    printable,
    search_name,
    write_least_hello,
)
from flowdrift.capture.kernels.http import find_host, is_request
from flowdrift.capture.kernels.jit import Bytes, Record, boolean, int64, kernel, put, u8, u32
from flowdrift.capture.kernels.layers import TCP
from flowdrift.capture.kernels.parts import (
    HELLO,
    LONG_HEADER,
    NEVER,
    add_handshake,
    protocol_of,
    seq_distance,
)
from flowdrift.capture.kernels.quic import begin_hello, open_initials

SAMPLED_PAYLOADS = 6
TEXT_BYTES = 512
_TLS, _QUIC = int.from_bytes(b"TLS"), int.from_bytes(b"QUIC")


@kernel
def _sample(payload: Record, heap: Bytes) -> Bytes:
    return heap[payload.sample_at : payload.sample_at + payload.sample_size]


@kernel
def _set_name(part: Record, name: Bytes, heap: Bytes) -> None:
    size = len(name)
    while size and name[size - 1] == ord("."):
        size -= 1
    part.name_at, part.name_size = len(heap) - TEXT_BYTES, size
    for index in range(size):
        heap[part.name_at + index] = printable(u8(name, index))


@kernel
def _set_hello(part: Record, hello: Record, name: Bytes, heap: Bytes) -> None:
    part.hello_time, part.hello_side = hello.time, hello.side
    _set_name(part, name, heap)


@kernel
def _set_protocol(part: Record, heap: Bytes, engine: Record) -> None:
    part.dpi_at = len(heap) - TEXT_BYTES + MAX_NAME_BYTES + 1
    part.dpi_size = dpi.finish(engine, heap, part.dpi_at)


@kernel
def _judge_hello(
    part: Record, hello: Record, name: Bytes, size: int, heap: Bytes, engine: Record
) -> None:
    """The hello is a record of `size` bytes in engine.stream; 0 if only its name was found."""
    _set_hello(part, hello, name, heap)
    if size == 0 or len(name) != part.name_size:
        size = write_least_hello(engine.stream, heap[part.name_at : part.name_at + part.name_size])
    dpi.feed(engine, part, int64(TCP), part.hello_side, engine.stream[:size])
    _set_protocol(part, heap, engine)
    if protocol_of(part) != TCP and u32(heap, part.dpi_at) >> 8 == _TLS:  # it was shown as TLS
        part.dpi_at, part.dpi_size = part.dpi_at - 1, part.dpi_size + 1
        put(heap, part.dpi_at, 4, _QUIC)


@kernel
def _read_tls(
    part: Record, payloads: np.ndarray, start: int, heap: Bytes, engine: Record, final: bool
) -> None:
    stream = engine.stream
    size = join_records(stream, join_stream(stream, payloads, start, heap))
    message = stream[5:size]
    if len(message) == 0 or message[0] != 1:
        return
    name = find_name(message)
    if is_whole(message) or (final and len(name)):
        _judge_hello(part, payloads[start], name, size * is_whole(message), heap, engine)


@kernel
def _next_run(filled: Bytes, at: int) -> tuple[int, int]:
    while at < len(filled) and not filled[at]:
        at += 1
    end = at
    while end < len(filled) and filled[end]:
        end += 1
    return at, end


@kernel
def _read_quic(
    part: Record, payloads: np.ndarray, start: int, heap: Bytes, engine: Record, final: bool
) -> bool:
    """Say whether any packet could be opened."""
    hello, message, is_opened = payloads[start], engine.stream[5:], False
    begin_hello(engine)
    for payload in payloads[start:]:
        if payload.side != hello.side or not open_initials(engine, _sample(payload, heap)):
            continue
        is_opened = True
        add_handshake(part, int64(hello.side), engine.connection_digest, payload.time)
        size = 4 + (u32(message, 0) & 0xFFFFFF)
        if engine.filled[0] and size <= _next_run(engine.filled, int64(0))[1]:
            put(engine.stream, 0, 5, 0x160301 << 16 | size)
            _judge_hello(part, hello, find_name(message[:size]), 5 + size, heap, engine)
            return True
    end = int64(0)
    while final and is_opened and end < len(message):
        at, end = _next_run(engine.filled, end)
        name = search_name(message[at:end]) if at else find_name(message[:end])
        if len(name):
            _judge_hello(part, hello, name, int64(0), heap, engine)
            break
    return is_opened


@kernel
def _ask_engine(
    part: Record, payloads: np.ndarray, start: int, heap: Bytes, engine: Record
) -> None:
    """For DTLS, and for QUIC from before the standard."""
    hello = payloads[start]
    for payload in payloads[start:]:
        if payload.side != hello.side or payload.kind != hello.kind or not payload.sample_size:
            continue
        dpi.feed(engine, part, protocol_of(part), int64(hello.side), _sample(payload, heap))
        name = dpi.server_name(engine)
        if len(name):
            _set_hello(part, hello, name, heap)
            _set_protocol(part, heap, engine)
            return
    dpi.finish(engine, engine.stream, int64(0))


@kernel
def read_hello(
    part: Record, payloads: np.ndarray, heap: Bytes, engine: Record, final: bool
) -> None:
    """Read each side's first hello until one is understood. Only a `final` try takes half a one."""
    sides_tried = 0
    for index in range(len(payloads)):
        payload = payloads[index]
        if payload.time >= part.hello_time:
            return
        is_new = payload.sample_size > 0 and not sides_tried & 1 << payload.side
        if payload.kind not in (HELLO, LONG_HEADER) or not is_new:
            continue
        sides_tried |= 1 << payload.side
        if protocol_of(part) == TCP:
            _read_tls(part, payloads, index, heap, engine, final)
        elif payload.kind == HELLO or not _read_quic(part, payloads, index, heap, engine, final):
            _ask_engine(part, payloads, index, heap, engine)


@kernel
def _search_hello(part: Record, payloads: np.ndarray, heap: Bytes, engine: Record) -> None:
    """For a hello whose first segment was lost, or was read by an earlier run and is gone."""
    for payload in payloads:
        is_first = payload.side == part.opener and seq_distance(payload.seq, part.isn) == 1
        if is_first and payload.kind != HELLO:
            return
    for payload in payloads:
        name = search_name(_sample(payload, heap))
        if len(name):
            _judge_hello(part, payload, name, int64(0), heap, engine)
            return


@kernel
def _read_host(part: Record, payloads: np.ndarray, heap: Bytes, engine: Record) -> None:
    for index in range(len(payloads)):
        if is_request(_sample(payloads[index], heap)):
            size = join_stream(engine.stream, payloads, index, heap)
            _set_name(part, find_host(engine.stream[:size]), heap)
            return


@kernel
def identify(flow: Record, payloads: np.ndarray, heap: Bytes, engine: Record) -> None:
    """Settle the name and the protocol of a whole flow. Without a hello, the name is a host."""
    read_hello(flow, payloads, heap, engine, boolean(True))
    opening = payloads[:SAMPLED_PAYLOADS]
    if flow.hello_time == NEVER and protocol_of(flow) == TCP:
        _read_host(flow, opening, heap, engine)
        if not flow.name_size:
            _search_hello(flow, opening, heap, engine)
    # A flow whose first payload has no sample was judged by the run that had one.
    is_judged = flow.dpi_size > 0 and (len(opening) == 0 or opening[0].sample_size == 0)
    if flow.hello_time != NEVER or is_judged:
        return
    for payload in opening:
        if payload.sample_size:
            dpi.feed(engine, flow, protocol_of(flow), int64(payload.side), _sample(payload, heap))
    if not engine.flow:
        dpi.feed(engine, flow, protocol_of(flow), flow.first_side, heap[:0])
    _set_protocol(flow, heap, engine)
