"""Opens a client's QUIC Initial packets (RFC 9001, section 5) and joins the hello in them.

nDPI gives up on a hello that is resent, coalesced, keyed anew or long. Anyone can derive the keys,
so the tag is not checked: a wrong key shows in frames that do not parse.
"""

import numpy as np

from flowdrift.capture.kernels.engine import aes_block, aes_set_key, hmac_sha256
from flowdrift.capture.kernels.hashes import mix
from flowdrift.capture.kernels.jit import Bytes, Record, copy, int64, kernel, put, u8, u32, u64

_VERSION_2 = 0x6B3343CF
_SALTS = np.frombuffer(
    bytes.fromhex(
        "38762cf7f55934b34d179ae6a4c80cadccbb7f0a"  # version 1
        "0dede3def700a6db819381be6e269dcbf9bd2ed9"  # version 2
        "afbfec289993d24c9e9786f19c6111e04390a899"  # drafts 29 to 32
        "c3eef712c72ebb5a11a7d2432bb46365bef9f502"  # drafts 23 to 28
    ),
    np.uint8,
).reshape(-1, 20)
_NO_SALT = -1
_TAG_BYTES, _LONGEST_ID = 16, 20
_SHORTEST_DATAGRAM = 100
_PADDING, _PING, _ACK, _ACK_WITH_COUNTS, _CRYPTO, _CLOSE = 0, 1, 2, 3, 6, 0x1C


def _expansion(label: str, size: int) -> Bytes:
    """What HKDF-Expand-Label gives to HMAC, after its length, in a row of fixed width."""
    text = f"tls13 {label}".encode()
    message = size.to_bytes(2) + bytes([len(text)]) + text + b"\0\x01"
    return np.frombuffer(bytes([len(message)]) + message.ljust(31, b"\0"), np.uint8)


_EXPANSIONS = np.array(
    [
        _expansion("client in", 32),
        *(
            _expansion(f"{version} {name}", size)
            for version in ("quic", "quicv2")
            for name, size in (("key", 16), ("hp", 16), ("iv", 12))
        ),
    ]
)


@kernel
def _salt_of(version: int) -> int:
    draft = version - 0xFF000000
    if version == 1 or 33 <= draft <= 34:
        return 0
    if version == _VERSION_2:
        return 1
    if 29 <= draft <= 32:
        return 2
    return 3 if 23 <= draft <= 28 or version in (0xFACEB002, 0xFACEB00E) else _NO_SALT


@kernel
def packet_type(packet: Bytes) -> int:
    """Of a long header, as version 1 numbers them: Initial, 0-RTT, Handshake, Retry. Else -1."""
    if len(packet) < 7 or not u8(packet, 0) & 0x80 or _salt_of(u32(packet, 1)) == _NO_SALT:
        return -1
    return (u8(packet, 0) >> 4) - (u32(packet, 1) == _VERSION_2) & 3


@kernel
def _varint(data: Bytes, at: int) -> tuple[int, int]:
    """Past the end it reads as 0, and the offset that is returned shows so."""
    if at >= len(data):
        return 0, at + 1
    value, end = u8(data, at) & 63, at + (1 << (u8(data, at) >> 6))
    for index in range(at + 1, min(end, len(data))):
        value = value << 8 | u8(data, index)
    return min(value, 1 << 40), end


@kernel
def _expand(secret: Bytes, row: int, out: Bytes) -> None:
    hmac_sha256(secret, _EXPANSIONS[row][1 : 1 + _EXPANSIONS[row][0]], out)


@kernel
def _derive_keys(engine: Record, version: int, connection: Bytes) -> int:
    """Return a digest of the connection id."""
    digest = len(connection)
    for byte in connection:
        digest = mix(digest, int64(byte))
    if engine.keyed_for != mix(digest, version):
        engine.keyed_for = mix(digest, version)
        first_row = 4 if version == _VERSION_2 else 1
        hmac_sha256(_SALTS[_salt_of(version)], connection, engine.block)
        _expand(engine.block, int64(0), engine.secret)
        _expand(engine.secret, first_row, engine.block)
        aes_set_key(engine.packet_cipher, engine.block)
        _expand(engine.secret, first_row + 1, engine.block)
        aes_set_key(engine.header_cipher, engine.block)
        _expand(engine.secret, first_row + 2, engine.nonce)
    return digest & 0xFFFFFFFF


@kernel
def _decrypt(engine: Record, packet: Bytes, number_at: int, end: int) -> tuple[int, int]:
    """Into engine.datagram. Return how many bytes of frames were captured, and how many sent."""
    mask, counter = engine.block, engine.secret
    copy(counter, 0, packet, number_at + 4, 16)
    aes_block(engine.header_cipher, counter, mask)
    first = u8(packet, 0) ^ u8(mask, 0)
    width = 1 + (first & 3)
    if first & 0x0C:  # reserved bits
        return 0, 0
    copy(counter, 0, engine.nonce, 0, 12)
    for index in range(width):
        counter[12 - width + index] ^= packet[number_at + index] ^ mask[1 + index]
    start = number_at + width
    sent = end - _TAG_BYTES - start
    size = min(sent, len(packet) - start)
    for at in range(0, size, 16):
        put(counter, 12, 4, 2 + at // 16)
        aes_block(engine.packet_cipher, counter, mask)
        for index in range(min(16, size - at)):
            engine.datagram[at + index] = packet[start + at + index] ^ mask[index]
    return max(size, 0), sent


@kernel
def _read_frames(frames: Bytes, sent: int, hello: Bytes, filled: Bytes) -> bool:
    """Copy what fits of the CRYPTO frames into `hello`. Say whether all frames were sound."""
    at = 0
    while at < len(frames):
        if at + 8 <= len(frames) and u64(frames, at) == 0:
            at += 8
            continue
        kind, at = u8(frames, at), at + 1
        if kind in (_ACK, _ACK_WITH_COUNTS):
            ranges, at = _varint(frames, _varint(frames, _varint(frames, at)[1])[1])
            for _ in range(1 + 2 * min(ranges, len(frames)) + 3 * (kind == _ACK_WITH_COUNTS)):
                at = _varint(frames, at)[1]
        elif kind == _CRYPTO:
            offset, at = _varint(frames, at)
            size, at = _varint(frames, at)
            count = min(size, len(frames) - at, len(hello) - offset)
            if count > 0:
                copy(hello, offset, frames, at, count)
                filled[offset : offset + count].fill(1)
            at += size
        elif kind == _CLOSE:
            size, at = _varint(frames, _varint(frames, _varint(frames, at)[1])[1])
            at += size
        elif kind not in (_PADDING, _PING):
            return False
    return len(frames) > 0 and at <= sent


@kernel
def _open_with(engine: Record, packet: Bytes, number_at: int, end: int, connection: Bytes) -> bool:
    digest = _derive_keys(engine, u32(packet, 1), connection)
    size, sent = _decrypt(engine, packet, number_at, end)
    frames, hello = engine.datagram[:size], engine.stream[5:]
    if not _read_frames(frames, sent, hello[:0], engine.filled):
        return False
    engine.connection_digest = digest
    return _read_frames(frames, sent, hello, engine.filled)


@kernel
def begin_hello(engine: Record) -> None:
    engine.filled.fill(0)
    engine.connection_size = -1


@kernel
def open_initials(engine: Record, datagram: Bytes) -> bool:
    """Add their CRYPTO bytes to engine.stream, after a record's header. Say if any was opened.

    A packet is keyed by the id that the client first chose, or after a Retry by its own.
    """
    at, is_opened = 0, False
    while len(datagram) >= _SHORTEST_DATAGRAM and 0 <= packet_type(datagram[at:]) < 3:
        packet = datagram[at:]
        source_at = 6 + u8(packet, 5)
        if source_at > 6 + _LONGEST_ID or source_at >= len(packet):
            break
        number_at = source_at + 1 + u8(packet, source_at)
        if packet_type(packet) == 0:
            token, number_at = _varint(packet, number_at)
            number_at += token
        size, number_at = _varint(packet, number_at)
        end = number_at + size
        if packet_type(packet) == 0 and number_at + 20 <= min(end, len(packet)):
            known, own = engine.connection_size, packet[6:source_at]
            if known >= 0 and _open_with(engine, packet, number_at, end, engine.connection[:known]):
                is_opened = True
            elif _open_with(engine, packet, number_at, end, own):
                is_opened = True
                engine.connection_size = copy(engine.connection, 0, own, 0, len(own))
        at += end
    return is_opened
