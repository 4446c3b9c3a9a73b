"""Brings back the flows of a damaged file of `flows`, from the captures that they came from.

The captures are read at a rank above that of stored flows, so those that survive gain nothing.
"""

from collections.abc import Collection, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.capture.accounts import DAMAGED, LOST, READ, Capture
from flowdrift.capture.files import CaptureFile, list_files
from flowdrift.capture.heads import Head
from flowdrift.capture.intake import Heads, read_heads
from flowdrift.capture.metering import Metering, RunTasks
from flowdrift.capture.overlaps import Reading, rank_overlaps
from flowdrift.capture.pieces import Piece, Ranking, task_size, widened
from flowdrift.settings.capture import Source
from flowdrift.stages.context import Context
from flowdrift.stages.ingest.known import captures_between
from flowdrift.stages.ingest.reach import StoredFile, stored_files
from flowdrift.tables.traffic import CAPTURE_FILES, CAPTURES, FLOWS
from flowdrift.warehouse import damage
from flowdrift.warehouse.store import Warehouse

_RANK = 1
_NEAR_US = 1_000_000
_LOSS = "some of its flows were in a damaged file of `flows`; ingest it again to restore them"


class Restoration(Metering):
    """Afterwards, `captures` holds the rows whose state has changed."""

    is_again = True

    def __init__(self, damaged: list[StoredFile], needed: list[Capture], heads: Heads) -> None:
        super().__init__()
        self.damaged, self._needed = damaged, needed
        rankings = rank_overlaps([], [Reading(capture) for capture in needed], _RANK)
        by_beginning = {
            (file.sensor, head.digests[0]): (file, head)
            for file, head in sorted(heads.items(), key=lambda entry: entry[0].size)
            if isinstance(head, Head) and head.digests
        }
        by_id = {h.capture_id: (file, h) for file, h in heads.items() if isinstance(h, Head)}
        self._found: dict[str, Piece] = {}
        for capture in needed:
            name, beginning = (
                capture["capture_id"],
                (capture["sensor"], *capture["head_digests"][:1]),
            )
            if found := by_id.get(name) or by_beginning.get(beginning):
                ranking = rankings.get(name, Ranking(ranks=(_RANK,)))
                piece = Piece(*found, ranking=ranking, most_packets=capture["packets"])
                self._found[name] = self._numbered(piece)

    @property
    def unread(self) -> list[CaptureFile]:
        return [piece.file for piece in self._found.values()]

    @property
    def missing(self) -> list[Capture]:
        rows = (self.captures.get(capture["capture_id"], capture) for capture in self._needed)
        return [capture for capture in rows if capture["state"] == LOST]

    def read(self, run_tasks: RunTasks, cores: int, task_bytes: int = 0) -> None:
        pieces = list(self._found.values())
        reports = self._run(run_tasks, pieces, task_bytes or task_size(pieces, cores))
        for capture in self._needed:
            piece = self._found.get(capture["capture_id"])
            is_same = piece and reports[piece.number].digest == capture["packets_digest"]
            if piece and is_same:
                self._keep(capture["sensor"], [reports[piece.number]])
                self.new_packets += capture["packets_in_flows"]
            elif piece:
                self.revoked.add(piece.number)
            if bool(is_same) == (capture["state"] == LOST):
                self.captures[capture["capture_id"]] = _marked(capture, is_lost=not is_same)


def plan(
    context: Context, given: Mapping[CaptureFile, str | None], heads: Heads
) -> Restoration | None:
    """If any of the captures that the user gave has lost flows. `given` has their ids."""
    warehouse = context.warehouse
    is_given = pc.field("capture_id").isin(pa.array(given.values(), pa.string()))
    is_given &= pc.field("packets_in_flows") > 0
    times = warehouse.read(CAPTURES, ["first_packet", "last_packet"], where=is_given)
    if not times.num_rows:
        return None
    spans = widened(
        zip(*(ends.cast(pa.int64()).to_pylist() for ends in times.columns), strict=True), _NEAR_US
    )
    files = [file for file in stored_files(warehouse) if file.meets(spans)]
    found = damage.find(warehouse, FLOWS, {file.day for file in files})
    paths = {file.path for file in (*found, *damage.known(warehouse, context.ledger))}
    damaged = [file for file in files if file.path in paths]
    lost = warehouse.read(CAPTURES, where=is_given & (pc.field("state") == LOST))
    needed = {capture["capture_id"]: capture for capture in lost.to_pylist()}
    for file in damaged:
        needed |= {c["capture_id"]: c for c in captures_between(warehouse, file.first, file.last)}
    if not needed:
        return None
    at_hand = [file for file, name in given.items() if name in needed]
    heads = read_heads([*_where_last_seen(warehouse, needed), *at_hand]) | heads
    return Restoration(damaged, list(needed.values()), heads)


def _where_last_seen(warehouse: Warehouse, ids: Collection[str]) -> list[CaptureFile]:
    """A file of flows holds several sensors', and one command names only one sensor."""
    wanted = pc.field("capture_id").isin(pa.array(list(ids), pa.string()))
    rows = warehouse.read(CAPTURE_FILES, ["path", "sensor"], where=wanted).to_pylist()
    return list_files(Source(**row) for row in rows)


def _marked(capture: Capture, *, is_lost: bool) -> Capture:
    problems = [text for text in (capture["problem"] or "").split(f"; {_LOSS}") if text != _LOSS]
    own = "".join(problems)
    if is_lost:
        return capture | {"state": LOST, "problem": f"{own}; {_LOSS}" if own else _LOSS}
    return capture | {"state": DAMAGED if own else READ, "problem": own or None}
