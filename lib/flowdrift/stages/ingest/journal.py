"""Makes one ingest all or nothing, though it writes several tables.

The journal, written first, holds all that belongs in the other tables. The single commit to
`flows` carries the journal's number. After a kill, a journal whose number is in the log of `flows`
is applied, and any other is dropped, so no packet counts twice.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field
from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from deltalake.transaction import AddAction

from flowdrift.capture.accounts import Capture
from flowdrift.capture.metering import Metering
from flowdrift.errors import WarehouseError
from flowdrift.files.location import Location
from flowdrift.stages.context import Context
from flowdrift.stages.ingest.changes import Changes
from flowdrift.stages.ingest.quality import quality_after, store_quality
from flowdrift.stages.ingest.reach import StoredFile
from flowdrift.stages.ingest.set_aside import mark_captures
from flowdrift.tables.declaration import Table
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import CAPTURE_FILES, CAPTURE_QUALITY, CAPTURES, FLOWS, FUTURE_FLOWS
from flowdrift.warehouse import commits, damage
from flowdrift.warehouse.store import Warehouse, on_days, sql_text

STAGE = "ingest"
WRITER_ID = "flowdrift-ingest"
IS_GIVEN = pc.field("source") != "rule"
"""Labels that no later stage can make again."""

_MOVE = {"old_id": pa.string(), "old_day": pa.date32(), "flow_id": pa.string(), "day": pa.date32()}
_SCHEMA = pa.schema(
    {
        "number": pa.int64(),
        "days": pa.list_(pa.date32()),
        "captures": pa.list_(pa.struct(CAPTURES.arrow_schema)),
        "files": pa.list_(pa.struct(CAPTURE_FILES.arrow_schema)),
        "quality": pa.list_(pa.struct(CAPTURE_QUALITY.arrow_schema)),
        "outdated": pa.list_(pa.string()),
        "counter_days": pa.list_(pa.date32()),
        "relabelled": pa.list_(pa.struct(_MOVE)),
        "future_files": pa.list_(pa.string()),
    }
)


@dataclass(frozen=True)
class Journal:
    number: int
    """The commit to `flows` that it depends on, or 0."""
    days: list[date]
    captures: list[Capture]
    files: list[dict[str, Any]]
    quality: list[dict[str, Any]]
    outdated: list[str]
    """Ids of the rows of `captures` that the new ones replace."""
    counter_days: list[date] = field(default_factory=list)
    """Those of `days` whose flows have only gained counters."""
    relabelled: list[dict[str, Any]] = field(default_factory=list)
    future_files: list[str] = field(default_factory=list)
    """Files for `future_flows`, each as JSON."""

    @property
    def changes(self) -> dict[date, list[Table]]:
        changes = {day: [CAPTURE_QUALITY] for day in self.days}
        for day in set(self.days) - set(self.counter_days):
            changes[day].append(FLOWS)
        for day in _days_of(self.relabelled):
            changes[day].append(LABELS)
        return changes

    def save(self, warehouse: Warehouse) -> None:
        batch = pa.RecordBatch.from_pylist([vars(self)], _SCHEMA)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, _SCHEMA) as writer:
            writer.write_batch(batch)
        _place(warehouse).write_bytes(sink.getvalue().to_pybytes())

    def apply(self, warehouse: Warehouse) -> None:
        """Safe to repeat."""
        if self.future_files:
            _add_future_files(warehouse, [AddAction(**json.loads(f)) for f in self.future_files])
        if self.relabelled:
            _move_labels(warehouse, self.relabelled)
        if self.captures:
            warehouse.upsert(CAPTURES, self.captures)
        if self.outdated:
            warehouse.delete(CAPTURES, f"capture_id IN ({_listed(self.outdated)})")
        if self.days:
            store_quality(warehouse, self.quality, self.days)
        if self.files:
            warehouse.upsert(CAPTURE_FILES, self.files)
        _discard(warehouse)


def commit(
    context: Context, metering: Metering, changes: Changes, recounted: Collection[date]
) -> None:
    """For `recounted` days, changes.quality holds the whole sums and not their change."""
    warehouse, days = context.warehouse, sorted(changes.days)
    mark_captures(metering.captures.values(), changes, warehouse.time_zone)
    journal = Journal(
        number=last_commit(warehouse) + 1 if days else 0,
        days=days,
        captures=list(metering.captures.values()),
        files=[
            {"sensor": f.sensor, "path": f.path, "file_bytes": f.size, "modified": f.modified}
            | {"capture_id": capture_id}
            for f, capture_id in metering.seen.items()
        ],
        quality=quality_after(warehouse, changes.quality, days, recounted) if days else [],
        outdated=sorted(metering.superseded - set(metering.captures)),
        counter_days=sorted(changes.days - changes.stale_days),
        relabelled=changes.relabelled,
        future_files=[json.dumps(asdict(file)) for file in changes.future_files],
    )
    if changes.unreadable:
        _remember_damage(context, changes.unreadable)
    if not days:
        if journal.future_files:
            journal.save(warehouse)
        journal.apply(warehouse)
        return
    with context.ledger.attempt(STAGE, days, changes=journal.changes) as attempt:
        journal.save(warehouse)
        removed = [file.path for file in changes.removed]
        commits.swap_files(warehouse, FLOWS, changes.added, removed, (WRITER_ID, journal.number))
        journal.apply(warehouse)
        stored = warehouse.rows_by_day(FLOWS)
        attempt.counts.update({day: {"flows": stored.get(day, 0)} for day in days})


def _remember_damage(context: Context, files: Sequence[StoredFile]) -> None:
    found = damage.named(context.warehouse, [file.path.rpartition("/")[2] for file in files])
    if len(found) < len(files):
        raise WarehouseError(
            "A task could not read a sound file of `flows`. Run the command again."
        )
    damage.remember(context.ledger, {*found, *damage.known(context.warehouse, context.ledger)})


def last_commit(warehouse: Warehouse, table: Table = FLOWS) -> int:
    return warehouse.delta(table).transaction_version(WRITER_ID) or 0


def recover(context: Context) -> bool:
    """Finish an ingest that was killed after its commit to `flows`. Say whether there was one."""
    place = _place(context.warehouse)
    if not place.exists():
        return False
    journal = Journal(**pa.ipc.open_stream(place.read_bytes()).read_all().to_pylist()[0])
    if last_commit(context.warehouse) < journal.number:
        _discard(context.warehouse)
        return False
    with context.ledger.attempt(STAGE, journal.days or [None], changes=journal.changes or ()):
        journal.apply(context.warehouse)
    return True


def _add_future_files(warehouse: Warehouse, files: Sequence[AddAction]) -> None:
    if (files[0].path,) not in warehouse.files(FUTURE_FLOWS, "path"):
        mark = WRITER_ID, last_commit(warehouse, FUTURE_FLOWS) + 1
        commits.swap_files(warehouse, FUTURE_FLOWS, files, [], mark)


def _move_labels(warehouse: Warehouse, moves: list[dict[str, Any]]) -> None:
    """To the flows that theirs have become part of. One that has a label of its own keeps it."""
    by_old_id, days = {move["old_id"]: move for move in moves}, _days_of(moves)
    ids = pa.array([move[name] for move in moves for name in ("old_id", "flow_id")])
    labels = warehouse.read(LABELS, days=days, where=IS_GIVEN & pc.field("flow_id").isin(ids))
    moved = {}
    for label in labels.sort_by("given_at").to_pylist():
        if move := by_old_id.get(label["flow_id"]):
            heir = {name: move[name] for name in ("flow_id", "day")}
            moved[move["flow_id"], label["source"]] = label | heir
    for label in labels.to_pylist():
        moved.pop((label["flow_id"], label["source"]), None)
    if moved:
        warehouse.append(LABELS, moved.values())
    gone = f"source != 'rule' AND flow_id IN ({_listed(by_old_id)})"
    warehouse.delete(LABELS, f"{on_days(days)} AND {gone}")


def _days_of(moves: list[dict[str, Any]]) -> set[date]:
    return {move[name] for move in moves for name in ("old_day", "day")}


def _listed(ids: Collection[str]) -> str:
    return ", ".join(map(sql_text, ids))


def _place(warehouse: Warehouse) -> Location:
    return warehouse.location / "_journal/ingest.arrow"


def _discard(warehouse: Warehouse) -> None:
    place = _place(warehouse)
    if place.exists():
        filesystem, path = place.arrow
        filesystem.delete_file(path)
