"""Runs one task: pieces of files in, parcels of flow parts and a report for each piece out."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

import numpy as np

from flowdrift.capture.kernels import table as flow_table
from flowdrift.capture.kernels.engine import new_engine
from flowdrift.capture.kernels.packing import PIECE_SHIFT
from flowdrift.capture.kernels.parts import EPOCH_US, NO_GAP_US
from flowdrift.capture.kernels.records import RECORD
from flowdrift.capture.note_layout import QUESTION
from flowdrift.capture.notes import Notes
from flowdrift.capture.pieces import Parcel, Piece, Report, Rules, Span, Task
from flowdrift.capture.reader import PieceReader
from flowdrift.tables.traffic import SKIP_REASONS

_OUTCOMES = ("in_flows", *SKIP_REASONS)
_PACKED_BYTES = 8 << 20
_NO_DATA, _NO_RECORDS = np.empty(0, np.uint8), np.empty(0, RECORD)


def meter_task(
    task: Task, rules: Rules, on_packets: Callable[[int], None] = lambda _: None
) -> Iterator[Parcel | Report]:
    """`on_packets` hears how many packets were read, for a display of progress."""
    reader = PieceReader()
    for sensor, pieces in groupby(task, lambda piece: piece.file.sensor):
        yield from _meter_pieces(pieces, _Meter(sensor, rules), reader, on_packets)


def _meter_pieces(
    pieces: Iterable[Piece], meter: "_Meter", reader: PieceReader, on_packets: Callable[[int], None]
) -> Iterator[Parcel | Report]:
    waiting: tuple[Piece, Report] | None = None  # the piece before, whose parts may yet be sent
    for piece in pieces:
        report, outcomes = Report(piece.number), np.zeros(len(_OUTCOMES), np.int64)
        for data, records in reader.batches(piece, report):
            if waiting and len(records):
                if piece.stands_apart or not _follows_on(waiting[1], records["time"][0]):
                    yield from meter.send_out(*waiting)
                yield waiting[1]
                waiting = None
            on_packets(len(records))
            yield from meter.add(piece, report, data, records, outcomes)
        meter.end_piece(report, outcomes)
        if not waiting and (piece.stands_apart or meter.is_crowded):
            yield from meter.send_out(piece, report)
        if waiting:  # this piece had no packets
            yield report
        else:
            waiting = piece, report
    if waiting:
        yield from meter.send_out(*waiting)
        yield waiting[1]


def _follows_on(earlier: Report, time: int) -> bool:
    """Files share the table only if none can belong between them: a part cannot be taken apart."""
    return earlier.last_us is not None and 0 <= time - earlier.last_us < NO_GAP_US


class _Meter:
    def __init__(self, sensor: str, rules: Rules) -> None:
        secrets = (rules.pseudonyms.secret(sensor, use) for use in (b"endpoints", b"mixer"))
        self._rules = rules
        self._table = flow_table.new_table(rules.table_flows, rules.idle_us, *secrets)
        self._engine = new_engine()
        self._packed = np.empty(_PACKED_BYTES, np.uint8)
        self._sent = 0
        self._window = 0
        """Between which edges of the piece's ranking the parts in the table lie."""

    @property
    def is_crowded(self) -> bool:
        return self._table.state["parts"][0] >= self._rules.table_flows

    def add(
        self,
        piece: Piece,
        report: Report,
        data: np.ndarray,
        records: np.ndarray,
        outcomes: np.ndarray,
    ) -> Iterator[Parcel]:
        table = self._table
        for window, own in _by_window(records, piece.ranking.edges):
            if window != self._window:
                yield from self.send_out(piece, report)
                self._window = window
            while (done := flow_table.meter_records(table, data, own, outcomes, False)) < len(own):
                own = own[done:]
                report.table_overflows += 1
                yield from self.send_out(piece, report)

    def end_piece(self, report: Report, outcomes: np.ndarray) -> None:
        table = self._table
        flow_table.meter_records(table, _NO_DATA, _NO_RECORDS, outcomes, True)
        report.outcomes.update(dict(zip(_OUTCOMES, outcomes.tolist(), strict=True)))
        report.surveyed = int(table.state["surveyed"][0])
        table.state["surveyed"] = table.state["packets"] = 0
        for counts, tally in (
            (table.dead_ends, report.dead_ends),
            (table.tunnel_ports, report.tunnel_ports),
        ):
            found = np.flatnonzero(counts)
            tally.update(dict(zip(found.tolist(), counts[found].tolist(), strict=True)))
            counts[found] = 0

    def send_out(self, piece: Piece, report: Report) -> Iterator[Parcel]:
        """Empty the table into parcels."""
        table = self._table
        parts = table.parts[: table.state["parts"][0]]
        if not len(parts):
            return
        report.spans += _spans(parts["first"], parts["last"])
        flow_table.hash_endpoints(table)
        buckets = self._rules.buckets(parts["endpoints_hash"])
        chosen = np.argsort(buckets, kind="stable")
        ends = np.empty(len(parts), np.int64)
        # Packets with equal time stamps keep the order of the files.
        order = (piece.number << PIECE_SHIFT) + self._sent + 1
        networks, rank = self._rules.networks, piece.ranking.ranks[self._window]
        self._sent += len(parts)
        while len(chosen):
            count = flow_table.pack_parts(
                table, self._engine, networks, chosen, order, rank, self._packed, ends
            )
            packed, chosen = buckets[chosen[:count]], chosen[count:]
            start = 0
            for last in [*np.flatnonzero(np.diff(packed)), count - 1]:
                data = self._packed[start : ends[last]].tobytes()
                yield Parcel(piece.number, piece.file.sensor, int(packed[last]), data)
                start = ends[last]
        notes = Notes(table.notes[: table.state["notes"][0]], table.heap)
        report.has_answers |= bool((notes.records["kind"] != QUESTION).any())
        yield from notes.parcels(piece.number, piece.file.sensor, self._rules)
        flow_table.empty_table(table)


def _by_window(records: np.ndarray, edges: tuple[int, ...]) -> Iterator[tuple[int, np.ndarray]]:
    if not edges:
        yield from [(0, records)] if len(records) else []
        return
    windows = np.searchsorted(edges, records["time"], "right")
    for window in np.unique(windows).tolist():
        yield window, records[windows == window]


def _spans(firsts: np.ndarray, lasts: np.ndarray) -> list[Span]:
    """One for each epoch, so that a wild time stamp does not stretch a span over years."""
    order = np.argsort(firsts)
    firsts, lasts = firsts[order], lasts[order]
    starts = np.flatnonzero(np.diff(firsts // EPOCH_US, prepend=-1))
    ends = np.maximum.reduceat(lasts, starts)
    return list(zip(firsts[starts].tolist(), ends.tolist(), strict=True))
