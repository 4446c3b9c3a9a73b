"""Reads the addresses in a DNS response, and the name that the client asked for."""

from flowdrift.capture.kernels.hashes import mix
from flowdrift.capture.kernels.hello import MAX_NAME_BYTES, printable
from flowdrift.capture.kernels.jit import Bytes, kernel, u8, u16, u32, u64
from flowdrift.capture.kernels.layers import MAPPED_IPV4

PORT = 53
HEADER_BYTES, _RECORD_BYTES = 12, 10
_A, CNAME, _AAAA, _INTERNET = 1, 5, 28, 1
_MOST_LABELS = 128
NO_MORE = -1


@kernel
def read_question(message: Bytes, text: Bytes, to: int) -> tuple[int, int]:
    """Write a successful response's name. Return its size or 0, and where the answers begin."""
    if len(message) <= HEADER_BYTES or u32(message, 2) & 0xF80FFFFF != 0x80000001:
        return 0, 0
    at, size = HEADER_BYTES, 0
    while at < len(message) and u8(message, at):
        length = u8(message, at)
        if length > 63 or at + length >= len(message) or size + length >= MAX_NAME_BYTES:
            return 0, 0
        for index in range(length):
            text[to + size + index] = printable(u8(message, at + 1 + index))
        text[to + size + length] = ord(".")
        at, size = at + length + 1, size + length + 1
    return max(size - 1, 0), at + 5


@kernel
def name_digest(message: Bytes, at: int) -> int:
    """Whatever the name's case, and however it is compressed."""
    digest = 0
    for _ in range(_MOST_LABELS):
        if at + 1 >= len(message) or u8(message, at) == 0:
            break
        if u8(message, at) > 63:
            at = u16(message, at) & 0x3FFF
            continue
        end = min(at + 1 + u8(message, at), len(message))
        for index in range(at, end):
            digest = mix(digest + 1, printable(u8(message, index)))
        at = end
    return digest


@kernel
def read_answer(message: Bytes, at: int) -> tuple[int, int, int, int]:
    """The next record's offset or NO_MORE, and this one's type and two words of data.

    Those are an address; or for a CNAME, -1 and the digest of its target; or zeros. Owners' names
    are passed over, since every record among the answers follows from the question.
    """
    while at < len(message) and 0 < u8(message, at) < 64:
        at += 1 + u8(message, at)
    at += 2 if at < len(message) and u8(message, at) else 1
    data_at = at + _RECORD_BYTES
    if data_at > len(message) or data_at + u16(message, data_at - 2) > len(message):
        return NO_MORE, 0, 0, 0
    kind, size = u16(message, at) * (u16(message, at + 2) == _INTERNET), u16(message, data_at - 2)
    high = low = 0
    if kind == _A and size == 4:
        low = MAPPED_IPV4 | u32(message, data_at)
    elif kind == _AAAA and size == 16:
        high, low = u64(message, data_at), u64(message, data_at + 8)
    elif kind == CNAME:
        high, low = -1, name_digest(message, data_at)
    return data_at + size, kind, high, low
