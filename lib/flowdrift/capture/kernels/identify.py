"""Gives a part its server name and DPI protocol, showing the engine no more than it needs.

Both texts are written to the last TEXT_BYTES of the heap, and last until the next call.
"""

import numpy as np

from flowdrift.capture.kernels import engine as dpi
from flowdrift.capture.kernels.decode import TCP
from flowdrift.capture.kernels.hello import (
    MAX_NAME_BYTES,
    find_name,
    is_whole,
    join_records,
    join_stream,
    search_name,
    write_least_hello,
)
from flowdrift.capture.kernels.jit import Bytes, Record, boolean, kernel, u8
from flowdrift.capture.kernels.parts import HELLO, NEVER, protocol_of, seq_distance

SAMPLED_PAYLOADS = 6
TEXT_BYTES = 512


@kernel
def _sample(payload: Record, heap: Bytes) -> Bytes:
    return heap[payload.sample_at : payload.sample_at + payload.sample_size]


@kernel
def _set_name(part: Record, hello: Record, name: Bytes, heap: Bytes) -> None:
    """In lower case, with `?` for any byte that is not printable ASCII."""
    part.hello_time, part.hello_side = hello.time, hello.side
    part.name_at, part.name_size = len(heap) - TEXT_BYTES, len(name)
    for index in range(len(name)):
        byte = u8(name, index)
        if ord("A") <= byte <= ord("Z"):
            byte += ord("a") - ord("A")
        heap[part.name_at + index] = byte if ord(" ") <= byte <= ord("~") else ord("?")


@kernel
def _set_protocol(part: Record, heap: Bytes, engine: Record) -> None:
    part.dpi_at = len(heap) - TEXT_BYTES + MAX_NAME_BYTES
    part.dpi_size = dpi.finish(engine, heap, part.dpi_at)


@kernel
def _name_by_fragment(
    part: Record, hello: Record, name: Bytes, heap: Bytes, engine: Record
) -> None:
    _set_name(part, hello, name, heap)
    size = write_least_hello(engine.stream, heap[part.name_at : part.name_at + part.name_size])
    dpi.feed(engine, part, part.hello_side, engine.stream[:size])
    _set_protocol(part, heap, engine)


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
    if is_whole(message):
        _set_name(part, payloads[start], name, heap)
        dpi.feed(engine, part, part.hello_side, stream[:size])
        _set_protocol(part, heap, engine)
    elif final and len(name):
        _name_by_fragment(part, payloads[start], name, heap, engine)


@kernel
def _read_quic(part: Record, payloads: np.ndarray, start: int, heap: Bytes, engine: Record) -> None:
    hello = payloads[start]
    for payload in payloads[start:]:
        if payload.side != hello.side or payload.kind != HELLO or not payload.sample_size:
            continue
        dpi.feed(engine, part, int(hello.side), _sample(payload, heap))
        name = dpi.server_name(engine)
        if len(name):
            is_dtls = heap[hello.sample_at] == 22
            if len(name) == dpi.ENGINE_NAME_BYTES and not is_dtls:
                whole_name = find_name(dpi.quic_hello(engine))
                name = whole_name if len(whole_name) else name
            _set_name(part, hello, name, heap)
            _set_protocol(part, heap, engine)
            return
    dpi.finish(engine, engine.stream, 0)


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
        if payload.kind != HELLO or not payload.sample_size or sides_tried & 1 << payload.side:
            continue
        sides_tried |= 1 << payload.side
        if protocol_of(part) == TCP:
            _read_tls(part, payloads, index, heap, engine, final)
        else:
            _read_quic(part, payloads, index, heap, engine)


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
            _name_by_fragment(part, payload, name, heap, engine)
            return


@kernel
def identify(flow: Record, payloads: np.ndarray, heap: Bytes, engine: Record) -> None:
    """Settle the name and the protocol of a whole flow."""
    read_hello(flow, payloads, heap, engine, boolean(True))
    opening = payloads[:SAMPLED_PAYLOADS]
    if flow.hello_time == NEVER and protocol_of(flow) == TCP:
        _search_hello(flow, opening, heap, engine)
    # A flow whose first payload has no sample was judged by the run that had one.
    is_judged = flow.dpi_size > 0 and (len(opening) == 0 or opening[0].sample_size == 0)
    if flow.hello_time != NEVER or is_judged:
        return
    for payload in opening:
        if payload.sample_size:
            dpi.feed(engine, flow, int(payload.side), _sample(payload, heap))
    if not engine.flow:
        dpi.feed(engine, flow, flow.first_side, heap[:0])
    _set_protocol(flow, heap, engine)
