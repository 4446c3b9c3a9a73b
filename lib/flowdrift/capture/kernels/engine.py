"""Calls NFStream's C engine from compiled code, with no fork, libpcap or Python in between."""

import ctypes
from functools import cache
from typing import Any

import _lib_engine
import llvmlite.binding
import numpy as np
from _lib_engine import ffi, lib
from numba import carray, types
from numba.extending import intrinsic

from flowdrift.capture.kernels.jit import (
    Bytes,
    Record,
    copy,
    int64,
    integers,
    kernel,
    new_record,
    put,
)
from flowdrift.capture.kernels.layers import MAPPED_IPV4, TCP
from flowdrift.capture.kernels.parts import MAX_HELLO_BYTES, port_of
from flowdrift.errors import SetupError

_DISSECTIONS = 20
_NO_TIMEOUT = 1 << 62
_FLOW_BYTES = ffi.sizeof("struct nf_flow")
_PROTOCOL_AT = ffi.offsetof("struct nf_flow", "application_name")
_NAME_AT = ffi.offsetof("struct nf_flow", "requested_server_name")
_CATEGORY_AT = ffi.offsetof("struct nf_flow", "category_name")
_CONFIDENCE_AT = ffi.offsetof("struct nf_flow", "confidence")
_WORD_BYTES, _NAME_BYTES = 40, 79
_AES_CONTEXT_BYTES = 512
_BY_PORT, _BY_ADDRESS = lib.NDPI_CONFIDENCE_MATCH_BY_PORT, lib.NDPI_CONFIDENCE_MATCH_BY_IP
VERDICT_BYTES = 2 * _WORD_BYTES + 8
MATCHES = {"c": "content", "a": "address", "p": "port"}
_LIBRARY = ctypes.CDLL(_lib_engine.__file__)

# The caches carry knowledge from flow to flow, so answers would depend on how work is split.
# The rest is work whose results nobody reads.
_CACHES = ("ookla", "bittorrent", "stun", "tls_cert", "mining", "msteams", "fpc_dns", "signal")
_TURNED_OFF = (
    *((None, f"lru.{name}.size") for name in _CACHES),
    (None, "dpi.compute_entropy"),
    (None, "metadata.tcp_fingerprint"),
    (None, "metadata.ndpi_fingerprint"),
    ("tls", "metadata.ja4c_fingerprint"),
    ("tls", "metadata.ja3s_fingerprint"),
    ("tls", "metadata.sha1_fingerprint"),
)

_PACKET_FIELDS = {
    "time": np.int64,
    "ip_version": np.uint8,
    "protocol": np.uint8,
    "ip_content_len": np.uint16,
    "ip_content": np.int64,
}
_PACKET_BYTES = ffi.sizeof("struct nf_packet")
_OWN_FIELDS = np.dtype(
    [
        *integers("address", "dissector", "flow"),
        ("next_seq", np.int64, 2),
        # For quic.py. `filled` marks the bytes of the hello that have been found.
        *integers("keyed_for", "connection_size", "connection_digest"),
        *((name, np.uint8, _AES_CONTEXT_BYTES) for name in ("packet_cipher", "header_cipher")),
        *((name, np.uint8, 32) for name in ("secret", "nonce", "block", "connection")),
        ("filled", np.uint8, MAX_HELLO_BYTES),
        ("stream", np.uint8, MAX_HELLO_BYTES),
        ("datagram", np.uint8, MAX_HELLO_BYTES + 1024),
    ]
)
# It begins as the engine's own packet struct does, so its address can be passed as one.
_LAYOUT: Any = {
    name: (kind, ffi.offsetof("struct nf_packet", name)) for name, kind in _PACKET_FIELDS.items()
} | {name: (at[0], _PACKET_BYTES + at[1]) for name, at in (_OWN_FIELDS.fields or {}).items()}
ENGINE = np.dtype(_LAYOUT)


def _function(name: str, result: Any, *arguments: Any) -> Any:
    """Linked by name, since code that held the address could not be cached."""
    llvmlite.binding.add_symbol(name, ctypes.cast(_LIBRARY[name], ctypes.c_void_p).value)
    return types.ExternalFunction(name, result(*arguments))


_WORD = types.int64  # on 64-bit machines, pointers and narrower integers are passed as this
_initialize = _function("meter_initialize_flow", _WORD, *[_WORD] * 7)
_update = _function("meter_update_flow", types.uint8, *[_WORD] * 10)
_expire = _function("meter_expire_flow", types.void, *[_WORD] * 3)
_free = _function("meter_free_flow", types.void, *[_WORD] * 4)
_hmac = _function("hmac_sha256", types.void, *[_WORD] * 5)
_set_key = _function("mbedtls_aes_setkey_enc", types.int32, *[_WORD] * 3)
_encrypt = _function("mbedtls_aes_crypt_ecb", types.int32, *[_WORD] * 4)


@cache
def _dissector() -> int:
    checker = ffi.new("struct dissector_checker *")
    checker.flow_size = ffi.sizeof("struct ndpi_flow_struct")
    checker.flow_tcp_size = ffi.sizeof("struct ndpi_flow_tcp_struct")
    checker.flow_udp_size = ffi.sizeof("struct ndpi_flow_udp_struct")
    dissector = lib.dissector_init(checker)
    address = int(ffi.cast("uintptr_t", dissector))
    configure = _LIBRARY.ndpi_set_config
    configure.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_char_p]
    if not address or any(
        configure(address, protocol and protocol.encode(), option.encode(), b"0")
        for protocol, option in _TURNED_OFF
    ):
        raise SetupError(
            "NFStream's engine would not start. Reinstall flowdrift's pinned nfstream."
        )
    lib.dissector_configure(dissector)
    return address


def new_engine() -> Record:
    engine = new_record(ENGINE)
    engine["address"] = engine.base.ctypes.data
    engine["ip_content"] = engine["datagram"].ctypes.data
    engine["dissector"], engine["ip_version"] = _dissector(), 4
    return engine


def _type_pointer(_context: Any, _address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.voidptr(types.int64), generate


_pointer: Any = intrinsic(_type_pointer)


@kernel
def hmac_sha256(key: Bytes, message: Bytes, digest: Bytes) -> None:
    _hmac(digest.ctypes.data, message.ctypes.data, len(message), key.ctypes.data, len(key))


@kernel
def aes_set_key(cipher: Bytes, key: Bytes) -> None:
    _set_key(cipher.ctypes.data, key.ctypes.data, 128)


@kernel
def aes_block(cipher: Bytes, block: Bytes, encrypted: Bytes) -> None:
    _encrypt(cipher.ctypes.data, 1, block.ctypes.data, encrypted.ctypes.data)


@kernel
def _write_headers(engine: Record, part: Record, protocol: int, side: int, size: int) -> int:
    """IP and transport headers as if the payloads had come in order, with none lost."""
    data, ends = engine.datagram, part.endpoints
    source, target = 2 * side, 2 - 2 * side
    length = size + (20 if protocol == TCP else 8)
    if ends[0] == 0 and ends[1] >> 32 == MAPPED_IPV4 >> 32:
        at = put(data, 0, 8, 0x4500 << 48 | 20 + length << 32)
        at = put(data, at, 4, 64 << 24 | protocol << 16)
        at = put(data, put(data, at, 4, ends[source + 1]), 4, ends[target + 1])
    else:
        at = put(data, 0, 8, 6 << 60 | length << 16 | protocol << 8 | 64)
        for word in (source, source + 1, target, target + 1):
            at = put(data, at, 8, ends[word])
    at = put(data, at, 4, port_of(part, side) << 16 | port_of(part, 1 - side))
    if protocol != TCP:
        return put(data, at, 4, length << 16)
    at = put(data, put(data, at, 4, engine.next_seq[side]), 4, engine.next_seq[1 - side])
    engine.next_seq[side] += size
    return put(data, at, 8, 0x5018_FFFF << 32)


@kernel
def feed(engine: Record, part: Record, protocol: int, side: int, payload: Bytes) -> None:
    """Show the engine one payload. The first after `finish` begins a new flow."""
    if not engine.flow:
        engine.next_seq[0] = engine.next_seq[1] = 1
    at = _write_headers(engine, part, protocol, side, len(payload))
    engine.ip_content_len = copy(engine.datagram, at, payload, 0, len(payload))
    engine.time, engine.protocol = part.first // 1000 + 1, protocol
    packet, dissector, never = engine.address, engine.dissector, _NO_TIMEOUT
    if engine.flow:
        _update(engine.flow, packet, never, never, 3, 0, 0, _DISSECTIONS, dissector, 1)
        return
    engine.flow = _initialize(packet, 3, 0, 0, _DISSECTIONS, dissector, 1)
    if not engine.flow:
        raise MemoryError("NFStream's engine has no memory for a flow")


@kernel
def _text(engine: Record, at: int, limit: int) -> Bytes:
    flow = carray(_pointer(engine.flow), _FLOW_BYTES, np.uint8)
    size = 0
    while size < limit and flow[at + size]:
        size += 1
    return flow[at : at + size]


@kernel
def server_name(engine: Record) -> Bytes:
    return _text(engine, int64(_NAME_AT), int64(_NAME_BYTES))


@kernel
def finish(engine: Record, text: Bytes, at: int) -> int:
    """Write `protocol|category|match`, with a key of MATCHES; free the flow; return the size."""
    _expire(engine.flow, _DISSECTIONS, engine.dissector)
    end = at
    for field in (_PROTOCOL_AT, _CATEGORY_AT):
        word = _text(engine, field, int64(_WORD_BYTES))
        end = put(text, copy(text, end, word, 0, len(word)), 1, ord("|"))
    for confidence in _text(engine, int64(_CONFIDENCE_AT), int64(1)):  # its low byte, unless 0
        guess = ord("p") if confidence == _BY_PORT else ord("a")
        end = put(text, end, 1, guess if confidence in (_BY_PORT, _BY_ADDRESS) else ord("c"))
    _free(engine.flow, _DISSECTIONS, 0, 1)
    engine.flow = 0
    return end - at
