"""A quick mixer for tables and checksums, and SipHash for what must not be reversed."""

import numpy as np

from flowdrift.capture.kernels.jit import int64, kernel, uint64

_SIP_START = (0x736F6D6570736575, 0x646F72616E646F6D, 0x6C7967656E657261, 0x7465646279746573)


@kernel
def mix(state: int, value: int) -> int:
    """For one state, distinct values give distinct results."""
    word = (uint64(state) ^ uint64(value)) * uint64(0x2545F4914F6CDD1D)
    word = (word ^ word >> uint64(32)) * uint64(0x5851F42D4C957F2D)
    return int64(word ^ word >> uint64(29))


@kernel
def _rotate(word: int, bits: int) -> int:
    return word << uint64(bits) | word >> uint64(64 - bits)


@kernel
def _sip_round(a: int, b: int, c: int, d: int) -> tuple[int, int, int, int]:
    a, c = a + b, c + d
    b, d = _rotate(b, 13) ^ a, _rotate(d, 16) ^ c
    a, c = _rotate(a, 32) + d, c + b
    return a, _rotate(b, 17) ^ c, _rotate(c, 32), _rotate(d, 21) ^ a


@kernel
def siphash(key: np.ndarray, words: np.ndarray) -> int:
    """SipHash-2-4 (Aumasson and Bernstein, 2012) of whole 64-bit words under a two-word key."""
    a, b = uint64(key[0] ^ _SIP_START[0]), uint64(key[1] ^ _SIP_START[1])
    c, d = uint64(key[0] ^ _SIP_START[2]), uint64(key[1] ^ _SIP_START[3])
    for index in range(len(words) + 1):
        word = uint64(words[index] if index < len(words) else 8 * len(words) << 56)
        d ^= word
        for _ in range(2):
            a, b, c, d = _sip_round(a, b, c, d)
        a ^= word
    c ^= uint64(0xFF)
    for _ in range(4):
        a, b, c, d = _sip_round(a, b, c, d)
    return int64(a ^ b ^ c ^ d)
