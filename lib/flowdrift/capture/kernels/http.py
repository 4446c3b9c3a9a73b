"""Finds the Host of a request in plain HTTP."""

import numpy as np

from flowdrift.capture.kernels.hello import MAX_NAME_BYTES, printable
from flowdrift.capture.kernels.jit import Bytes, kernel, u8, u32

_METHODS = tuple(
    int.from_bytes(method.ljust(4).encode()[:4])
    for method in ("GET", "POST", "HEAD", "PUT", "DELETE", "OPTIONS", "PATCH", "CONNECT")
)
_HOST = np.frombuffer(b"host:", np.uint8)
_BLANKS = (ord(" "), ord("\t"))
_AFTER_NAME = (ord(":"), ord("\r"), ord("\n"), *_BLANKS)


@kernel
def is_request(payload: Bytes) -> bool:
    return len(payload) >= 4 and u32(payload, 0) in _METHODS


@kernel
def _host_at(request: Bytes, at: int) -> Bytes:
    while at < len(request) and u8(request, at) in _BLANKS:
        at += 1
    end, is_address = at, True
    while end < len(request) and u8(request, end) not in _AFTER_NAME:
        is_address &= ord(".") <= u8(request, end) <= ord("9")
        end += 1
    if (
        end == len(request)
        or is_address
        or u8(request, at) == ord("[")
        or end - at > MAX_NAME_BYTES
    ):
        return request[:0]
    return request[at:end]


@kernel
def find_host(request: Bytes) -> Bytes:
    """Without its port. Empty if it is cut off, or is an address."""
    for at in range(1, len(request) - len(_HOST)):
        if u8(request, at - 1) != ord("\n"):
            continue
        if u8(request, at) in (ord("\r"), ord("\n")):
            break
        matched = 0
        while matched < len(_HOST) and printable(u8(request, at + matched)) == _HOST[matched]:
            matched += 1
        if matched == len(_HOST):
            return _host_at(request, at + matched)
    return request[:0]
