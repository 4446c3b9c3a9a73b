"""Reads one piece of a capture file as batches of packet records."""

from collections.abc import Generator, Iterator

import numpy as np

from flowdrift.capture.content import Content, DamagedStreamError, UnfinishedStreamError
from flowdrift.capture.heads import PCAP_HEADER_BYTES, Format, read_head
from flowdrift.capture.kernels.jit import new_record
from flowdrift.capture.kernels.records import (
    MAX_BLOCK_BYTES,
    NO_STAMP,
    READER,
    RECORD,
    find_records,
    summarise,
)
from flowdrift.capture.overlaps import lowest_bar, thin_marks
from flowdrift.capture.pieces import Piece, Report, Seam, wrapped

_LOCAL_READ_BYTES = 2 << 20  # stays in the processor's cache between the copy and the parse
_REMOTE_READ_BYTES = 16 << 20  # each read is a request
_MOST_EXPANDED_DAMAGE = 256 << 20
_RECORDS = 8192
_NO_STOP = 1 << 62
_MOST_CANDIDATES = 128
_MOST_DAMAGE_SPANS = 64
_INTERFACE_FIELDS = ("links", "resolutions", "clock_offsets")

Batch = tuple[np.ndarray, np.ndarray]


class PieceReader:
    """Holds the buffers, so a batch is valid only until the next is asked for."""

    def __init__(self) -> None:
        self._buffer = np.empty(MAX_BLOCK_BYTES + _REMOTE_READ_BYTES, np.uint8)
        self._records = np.empty(_RECORDS, RECORD)

    def batches(self, piece: Piece, report: Report) -> Iterator[Batch]:
        """Bytes, and the new records in them. What goes wrong with the file goes in the report."""
        summary = _Summary(report, keeps_all=bool(piece.searched_times))
        try:
            if read_head(piece.file).digests != piece.head.digests:
                raise OSError("it was overwritten meanwhile")
            for data, records in self._read(piece, report):
                if piece.searched_times:
                    summary.add(data, records[np.isin(records["time"], piece.searched_times)])
                    continue
                if piece.most_packets is not None:
                    records = records[: piece.most_packets - report.packets]
                known = max(0, piece.known_packets - report.packets)
                if known:
                    summary.add(data, records[:known])
                    if (
                        report.packets == piece.known_packets
                        and report.digest != piece.known_digest
                    ):
                        report.differs_from_known = True
                        return
                summary.add(data, records[known:])
                yield data, records[known:]
        except OSError as error:
            report.is_unreadable = True
            report.problems.append(f"it could not be read ({error.strerror or error})")
        summary.gather_marks()

    def _read(self, piece: Piece, report: Report) -> Iterator[Batch]:
        assert piece.head.format
        reader = _new_reader(piece.head.format)
        is_local = piece.file.location.is_local
        with piece.file.open() as file:
            read_bytes = _LOCAL_READ_BYTES if is_local else _REMOTE_READ_BYTES
            content = Content(file, piece.file.size, read_bytes)
            offset, start = 0, 0 if reader["pcapng"] else PCAP_HEADER_BYTES
            if piece.start:
                # The first packet brings the interfaces and the date that guide the search.
                unused = Report(piece.number)
                next(self._walk(content, reader, 0, start, _NO_STOP, unused, 1), None)
                content.seek(offset := piece.start)
                reader["damaged_bytes"] = reader["damaged_places"] = start = 0
                reader["searching"] = reader["starting"] = True
            interfaces = _interfaces(reader)
            stop = piece.stop or _NO_STOP
            end = yield from self._walk(content, reader, offset, start, stop, report, _RECORDS)

        is_lost = reader["searching"] and not reader["starting"]
        report.begins = Seam(end if reader["starting"] else int(reader["first_record"]), interfaces)
        report.ends = None if is_lost and end < piece.file.size else Seam(end, _interfaces(reader))
        report.damaged_bytes = int(reader["damaged_bytes"])
        report.is_unfinished |= bool(is_lost)
        if is_lost and reader["damaged_places"] == 1:
            report.problems.append(f"it is cut short after byte {reader['first_damage']:,}")
        elif reader["damaged_places"]:
            report.problems.append(
                f"{report.damaged_bytes:,} bytes hold no sound record, "
                f"the first at byte {reader['first_damage']:,}"
            )

    def _walk(
        self,
        content: Content,
        reader: np.void,
        offset: int,
        at: int,
        stop: int,
        report: Report,
        batch_size: int,
    ) -> Generator[Batch, None, int]:
        """Go from `at` bytes past `offset`, where `content` stands. Return the offset reached."""
        buffer, records = self._buffer, self._records[:batch_size]
        filled, is_final = 0, False
        while not is_final and offset + at < stop:
            if used := min(at, filled):
                buffer[: filled - used] = buffer[used:filled]
                offset, filled, at = offset + used, filled - used, at - used
            try:
                if content.is_compressed and reader["damaged_bytes"] > _MOST_EXPANDED_DAMAGE:
                    raise DamagedStreamError("too much of what it expands to is no capture")
                added = content.readinto(buffer[filled:].data)
            except DamagedStreamError as error:
                added, report.is_unfinished = 0, isinstance(error, UnfinishedStreamError)
                report.problems.append(str(error))
            filled, is_final = filled + added, added == 0
            data, count = buffer[:filled], batch_size
            while count == batch_size:
                count, at = find_records(data, at, stop - offset, offset, is_final, reader, records)
                if count:
                    yield data, records[:count]
        return offset + at


def _new_reader(found: Format) -> np.void:
    reader = new_record(READER)
    reader["pcapng"], reader["little_endian"] = found.is_pcapng, found.is_little_endian
    reader["ticks_per_second"], reader["recent_seconds"] = found.ticks_per_second, NO_STAMP
    reader["header_bytes"], reader["links"][0] = found.record_header_bytes, found.link
    return reader


def _interfaces(reader: np.void) -> bytes:
    described = [reader[name][: reader["interfaces"]] for name in _INTERFACE_FIELDS]
    return np.concatenate([[reader["little_endian"]], *described]).tobytes()


class _Summary:
    """Keeps a report up to date with the records that are read."""

    def __init__(self, report: Report, *, keeps_all: bool) -> None:
        self._report, self._keeps_all, self._time_before = report, keeps_all, NO_STAMP
        self._room, self._bar = np.empty((_RECORDS, 3), np.int64), lowest_bar(report.marks)
        self._candidates: list[np.ndarray] = []

    def gather_marks(self) -> None:
        marks = np.concatenate([self._report.marks, *self._candidates])
        self._candidates = []
        if not self._keeps_all:
            marks = thin_marks(marks)
            self._bar = lowest_bar(marks)
        self._report.marks = marks

    def add(self, data: np.ndarray, records: np.ndarray) -> None:
        report, room = self._report, self._room
        digest, marked, truncated, damaged, first, last = summarise(data, records, self._bar, room)
        report.packets += len(records)
        report.digest = wrapped(report.digest + digest)
        report.truncated += truncated
        if last == NO_STAMP:
            return
        report.first_us = first if report.first_us is None else min(first, report.first_us)
        report.last_us = max(last, report.last_us or 0)
        for place in np.flatnonzero(records["follows_damage"]) if damaged else ():
            before = int(records["time"][place - 1]) if place else self._time_before
            after = int(records["time"][place])
            if NO_STAMP < before < after and len(report.damage_spans) < _MOST_DAMAGE_SPANS:
                report.damage_spans.append((before, after))
        self._time_before = int(records["time"][-1])
        self._candidates.append(room[:marked][::-1].copy())
        if max(marked, len(self._candidates)) > _MOST_CANDIDATES:
            self.gather_marks()
