"""What a file's two ends tell: its format, and whether it has been seen before."""

import hashlib
import struct
from contextlib import suppress
from dataclasses import dataclass

from flowdrift.capture.content import Content, DamagedStreamError
from flowdrift.capture.files import CaptureFile

PCAP_HEADER_BYTES = 24
_END_BYTES = 64 << 10
_LONGEST_PREAMBLE = 17 << 20
_PCAPNG = b"\n\r\r\n"
_PACKET_BLOCKS = (2, 3, 6)
# Magic number: ticks a second, and the size of a record's header.
_PCAP = {0xA1B2C3D4: (10**6, 16), 0xA1B23C4D: (10**9, 16), 0xA1B2CD34: (10**6, 24)}
_LONGER_HEADERS = (24, 20, 28)
_RECORDS_TRIED = 8


@dataclass(frozen=True)
class Format:
    is_pcapng: bool
    is_little_endian: bool
    ticks_per_second: int = 0
    record_header_bytes: int = 0
    link: int = 0


@dataclass(frozen=True)
class Head:
    capture_id: str
    format: Format | None
    is_compressed: bool
    is_blank: bool
    digests: tuple[int, ...]
    """Of ever longer beginnings, from the first packet's end on. They outlive growth and gzip."""
    problem: str | None


def digest_text(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:32]


def read_head(file: CaptureFile) -> Head:
    with file.open() as stored:
        content = Content(stored, file.size, _END_BYTES)
        start, problem = _read_on(content, b"", _END_BYTES)
        found = _format_of(start)
        end = _first_packet_end(start, found) if found else None
        if found and end is None and len(start) == _END_BYTES:
            start, problem = _read_on(content, start, _LONGEST_PREAMBLE)
            end = _first_packet_end(start, found)
        stored.seek(max(0, file.size - _END_BYTES))
        tail = stored.read(min(file.size, _END_BYTES))
    return Head(
        digest_text(file.sensor.encode(), b"%d" % file.size, start, tail),
        found,
        content.is_compressed,
        is_blank=not start and problem is None,
        digests=_prefix_digests(start, end) if end else (),
        problem=problem,
    )


def _read_on(content: Content, start: bytes, limit: int) -> tuple[bytes, str | None]:
    buffer, filled, problem = memoryview(bytearray(limit)), len(start), None
    buffer[:filled] = start
    try:
        while filled < limit and (count := content.readinto(buffer[filled:])):
            filled += count
    except DamagedStreamError as error:
        problem = str(error)
    return bytes(buffer[:filled]), problem


def _format_of(start: bytes) -> Format | None:
    if len(start) < PCAP_HEADER_BYTES:
        return None
    for order in "<>":
        magic, _, byte_order, _, _, link = struct.unpack_from(f"{order}6I", start)
        if start.startswith(_PCAPNG) and byte_order == 0x1A2B3C4D:
            return Format(True, order == "<")
        if magic in _PCAP:
            # The high bits of the link field tell of a frame check sequence.
            ticks, usual = _PCAP[magic]
            header_bytes = _record_header_bytes(start, order, ticks, usual)
            return Format(False, order == "<", ticks, header_bytes, link & 0xFFFF)
    return None


def _record_header_bytes(start: bytes, order: str, ticks: int, usual: int) -> int:
    """Red Hat, SuSE and Nokia each lengthened the header, and left the magic number as it was."""

    def is_sound(header_bytes: int) -> bool:
        at, times = PCAP_HEADER_BYTES, list[int]()
        while at + header_bytes <= len(start) and len(times) < _RECORDS_TRIED:
            seconds, fraction, captured, wire = struct.unpack_from(f"{order}4I", start, at)
            times.append(seconds)
            if fraction > ticks or not 0 < captured <= wire or abs(seconds - times[0]) > 86_400:
                return False
            at += header_bytes + captured
        return len(times) > 1 or at == len(start)

    return next(filter(is_sound, (usual, *_LONGER_HEADERS)), usual)


def _first_packet_end(start: bytes, found: Format) -> int | None:
    """None if that lies beyond `start`. Damage counts as a packet, so that it too has a digest."""
    order = "<" if found.is_little_endian else ">"
    end = len(start) + 1
    with suppress(struct.error):
        if found.is_pcapng:
            at = kind = 0
            while kind not in _PACKET_BLOCKS:
                kind, length = struct.unpack_from(f"{order}2I", start, at)
                if not 12 <= length <= _LONGEST_PREAMBLE:
                    kind, length = _PACKET_BLOCKS[0], 256
                at += length
            end = at
        else:
            (captured,) = struct.unpack_from(f"{order}I", start, PCAP_HEADER_BYTES + 8)
            end = PCAP_HEADER_BYTES + found.record_header_bytes + min(captured, 256)
    return end if end <= len(start) else None


def _prefix_digests(start: bytes, first_end: int) -> tuple[int, ...]:
    ends = [first_end + (128 << doubling) - 128 for doubling in range(9)]
    digest, digests, done = hashlib.sha256(), [], 0
    for end in ends:
        if end <= len(start):
            digest.update(start[done:end])
            digests.append(int.from_bytes(digest.digest()[:8], signed=True))
            done = end
    return tuple(digests)
