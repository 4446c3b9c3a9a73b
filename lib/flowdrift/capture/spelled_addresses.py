"""Finds the addresses that are spelled out inside server names, as in `10-20-0-17.plex.direct`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from flowdrift.capture.addresses import MAPPED_IPV4, pack

MAY_HOLD_ADDRESS = (
    r"\d[._-]\d{1,3}[._-]\d{1,3}[._-]\d|[0-9a-f]{8}|:|[23f][0-9a-f]{3}-[0-9a-f]{0,4}-|ip6\.arpa"
)
"""For Arrow to pass over the many names in which `readings` would find nothing."""

_OCTETS = re.compile(r"(?<!\d)(?=(\d{1,3})[._-](\d{1,3})[._-](\d{1,3})[._-](\d{1,3})(?!\d))")
_GROUPS = re.compile(r"(?<![0-9a-z])[23f][0-9a-f]{3}(?:[-:][0-9a-f]{0,4}){2,7}(?![0-9a-z])")
_NIBBLES = re.compile(r"(?:[0-9a-f]\.){15,31}[0-9a-f](?=\.ip6\.arpa)")
_UNBROKEN = re.compile(r"[0-9a-f]{8,}")
_FEWEST_GROUPS = 6


class Reading(NamedTuple):
    start: int
    end: int
    address: bytes
    is_plain: bool
    """False where it is more likely chance, as eight hex digits or a reversed order are."""


def readings(name: str) -> list[Reading]:
    """Every way to read an address in the name, the likeliest first. They may overlap."""
    return [*_ipv6(name), *sorted(_ipv4(name), key=lambda r: not r.is_plain), *_unbroken(name)]


def _ipv6(name: str) -> Iterator[Reading]:
    for found in _NIBBLES.finditer(name):
        digits = found[0].replace(".", "")[::-1].ljust(32, "0")
        yield Reading(*found.span(), bytes.fromhex(digits), True)
    for found in _GROUPS.finditer(name):
        text = found[0].replace("-", ":")
        is_cut_short = text.count(":") + 1 >= _FEWEST_GROUPS
        if address := pack(text) or (is_cut_short and pack(text.rstrip(":") + "::")):
            yield Reading(*found.span(), address, True)


def _ipv4(name: str) -> Iterator[Reading]:
    is_reversed = ".in-addr.arpa" in name
    # The 2 of `ec2-52-1-2-3` belongs to a word.
    for found in sorted(_OCTETS.finditer(name), key=lambda at: name[: at.start()][-1:].isalpha()):
        octets = [int(octet) for octet in found.groups()]
        if max(octets) <= 255:
            span = found.start(), found.end(4)
            yield Reading(*span, MAPPED_IPV4 + bytes(octets), not is_reversed)
            yield Reading(*span, MAPPED_IPV4 + bytes(octets[::-1]), is_reversed)


def _unbroken(name: str) -> Iterator[Reading]:
    """Hex, padded decimal octets or one decimal number, maybe after a letter as in `p0a140011`."""
    for found in _UNBROKEN.finditer(name):
        for skipped in (0, 1):
            digits, span = found[0][skipped:], (found.start() + skipped, found.end())
            if len(digits) in (8, 32):
                yield Reading(*span, (MAPPED_IPV4 + bytes.fromhex(digits))[-16:], False)
            if not digits.isdigit():
                continue
            octets = [int(digits[at : at + 3]) for at in range(0, len(digits), 3)]
            if len(digits) == 12 and max(octets) <= 255:
                yield Reading(*span, MAPPED_IPV4 + bytes(octets), False)
            if int(digits) < 1 << 32:
                yield Reading(*span, MAPPED_IPV4 + int(digits).to_bytes(4), False)
