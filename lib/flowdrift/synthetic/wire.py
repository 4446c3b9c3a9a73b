"""A connection as packets: TCP, a well-formed TLS 1.3 handshake, and records of filler."""

import struct
from collections.abc import Iterator
from random import Random

from flowdrift.synthetic.traffic import Connection

_SEGMENT = 1400
_FIN, _SYN, _PUSH, _ACK = 0x01, 0x02, 0x08, 0x10
_CHANGE_CIPHER_SPEC, _HANDSHAKE, _APPLICATION_DATA = 20, 22, 23
_X25519, _TLS_1_3, _AES_128_GCM = b"\x00\x1d", b"\x03\x04", b"\x13\x01"
_ETHERNET = bytes.fromhex("020000000001 020000000002 0800")

PCAP_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65_535, 1)


def _sized(length_bytes: int, content: bytes) -> bytes:
    return len(content).to_bytes(length_bytes) + content


def _tls_record(kind: int, content: bytes) -> bytes:
    return struct.pack(">BHH", kind, 0x0303, len(content)) + content


def _hello(kind: int, start: bytes, extensions: dict[int, bytes]) -> bytes:
    listed = b"".join(number.to_bytes(2) + _sized(2, body) for number, body in extensions.items())
    return _tls_record(_HANDSHAKE, bytes([kind]) + _sized(3, start + _sized(2, listed)))


def client_hello(random: Random, name: str, size: int) -> bytes:
    """Padded to `size`, so that its length does not give the name away."""
    start = b"\x03\x03" + random.randbytes(32) + _sized(1, b"")
    start += _sized(2, _AES_128_GCM + b"\x13\x02\x13\x03") + _sized(1, b"\0")
    extensions = {
        0: _sized(2, b"\0" + _sized(2, name.encode())),  # server name
        10: _sized(2, _X25519),  # groups
        13: _sized(2, b"\x04\x03\x08\x04"),  # signature algorithms
        43: _sized(1, _TLS_1_3),  # versions
        51: _sized(2, _X25519 + _sized(2, random.randbytes(32))),  # key share
        21: b"",  # padding
    }
    return _hello(1, start, extensions | {21: bytes(size - len(_hello(1, start, extensions)))})


def server_hello(random: Random) -> bytes:
    start = b"\x03\x03" + random.randbytes(32) + _sized(1, b"") + _AES_128_GCM + b"\0"
    return _hello(2, start, {43: _TLS_1_3, 51: _X25519 + _sized(2, random.randbytes(32))})


def _messages(connection: Connection, random: Random) -> Iterator[tuple[bool, int, bytes]]:
    """Whether the client sends it, its TCP flags, and its bytes."""

    def sealed(size: int) -> bytes:
        return _tls_record(_APPLICATION_DATA, bytes(size))

    switch = _tls_record(_CHANGE_CIPHER_SPEC, b"\x01")
    yield from ((True, _SYN, b""), (False, _SYN | _ACK, b""), (True, _ACK, b""))
    yield True, _PUSH | _ACK, client_hello(random, connection.server_name, connection.hello)
    yield False, _PUSH | _ACK, server_hello(random) + switch + sealed(connection.certificate)
    yield True, _PUSH | _ACK, switch + sealed(53)
    for asked, answered in connection.exchanges:
        yield True, _PUSH | _ACK, sealed(asked)
        yield False, _PUSH | _ACK, sealed(answered)
    yield from ((True, _FIN | _ACK, b""), (False, _FIN | _ACK, b""), (True, _ACK, b""))


def pcap_records(connection: Connection, random: Random) -> Iterator[tuple[int, bytes]]:
    """Each packet's time in microseconds, and its pcap record. Checksums are left at zero."""
    ends = {
        True: (connection.client.packed, connection.client_port),
        False: (connection.server.packed, 443),
    }
    sequence = {side: random.getrandbits(31) for side in ends}
    round_trip = random.randint(8_000, 40_000)
    now = round(connection.start.timestamp() * 1000) * 1000
    for from_client, flags, message in _messages(connection, random):
        if from_client and flags & _FIN:
            now += connection.idle_s * 10**6
        (source, source_port), (target, target_port) = ends[from_client], ends[not from_client]
        for offset in range(0, len(message) or 1, _SEGMENT):
            payload = message[offset : offset + _SEGMENT]
            numbers = sequence[from_client], sequence[not from_client] if flags & _ACK else 0
            frame = (
                _ETHERNET
                + struct.pack(">BxHxxHBBxx", 0x45, 40 + len(payload), 0x4000, 60, 6)
                + source
                + target
                + struct.pack(">HHIIBBH4x", source_port, target_port, *numbers, 0x50, flags, 65_535)
                + payload
            )
            yield now, struct.pack("<4I", *divmod(now, 1_000_000), len(frame), len(frame)) + frame
            sequence[from_client] += len(payload) + bool(flags & (_SYN | _FIN))
            now += 120
        now += round_trip if from_client else random.randint(200, 3000)
