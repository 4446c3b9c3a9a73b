"""Makes one ingest all or nothing, though it writes four tables.

The journal, written first, holds all that belongs in the small tables. The single commit to
`flows` carries the journal's number. After a kill, a journal whose number is in the log of `flows`
is applied, and any other is dropped, so no packet counts twice.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import pyarrow as pa

from flowdrift.capture.accounts import Capture
from flowdrift.capture.intake import Intake
from flowdrift.files.location import Location
from flowdrift.stages.context import Context
from flowdrift.stages.ingest.quality import store_quality
from flowdrift.tables.traffic import CAPTURE_FILES, CAPTURE_QUALITY, CAPTURES, FLOWS
from flowdrift.warehouse.store import Warehouse, sql_text

STAGE = "ingest"
WRITER_ID = "flowdrift-ingest"
CHANGES = (FLOWS, CAPTURE_QUALITY)

_SCHEMA = pa.schema(
    {
        "number": pa.int64(),
        "days": pa.list_(pa.date32()),
        "captures": pa.list_(pa.struct(CAPTURES.arrow_schema)),
        "files": pa.list_(pa.struct(CAPTURE_FILES.arrow_schema)),
        "quality": pa.list_(pa.struct(CAPTURE_QUALITY.arrow_schema)),
        "outdated": pa.list_(pa.string()),
    }
)


@dataclass(frozen=True)
class Journal:
    number: int
    """The commit to `flows` that it depends on."""
    days: list[date]
    captures: list[Capture]
    files: list[dict[str, Any]]
    quality: list[dict[str, Any]]
    outdated: list[str]
    """Ids of the rows of `captures` that the new ones replace."""

    @classmethod
    def of(
        cls,
        warehouse: Warehouse,
        intake: Intake,
        days: Sequence[date] = (),
        quality: Sequence[dict] = (),
    ) -> "Journal":
        files = [
            {
                "sensor": file.sensor,
                "path": file.path,
                "file_bytes": file.size,
                "modified": file.modified,
                "capture_id": capture_id,
            }
            for file, capture_id in intake.seen.items()
        ]
        outdated = intake.superseded - set(intake.captures)
        number = last_commit(warehouse) + 1 if days else 0
        return cls(
            number,
            list(days),
            list(intake.captures.values()),
            files,
            list(quality),
            sorted(outdated),
        )

    def save(self, warehouse: Warehouse) -> None:
        batch = pa.RecordBatch.from_pylist([vars(self)], _SCHEMA)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, _SCHEMA) as writer:
            writer.write_batch(batch)
        _place(warehouse).write_bytes(sink.getvalue().to_pybytes())

    def apply(self, warehouse: Warehouse) -> None:
        """Safe to repeat."""
        if self.captures:
            warehouse.upsert(CAPTURES, self.captures)
        if self.outdated:
            warehouse.delete(CAPTURES, f"capture_id IN ({', '.join(map(sql_text, self.outdated))})")
        if self.days:
            store_quality(warehouse, self.quality, self.days)
        if self.files:
            warehouse.upsert(CAPTURE_FILES, self.files)
        _discard(warehouse)


def last_commit(warehouse: Warehouse) -> int:
    return warehouse.delta(FLOWS).transaction_version(WRITER_ID) or 0


def recover(context: Context) -> bool:
    """Finish an ingest that was killed after its commit to `flows`. Say whether there was one."""
    place = _place(context.warehouse)
    if not place.exists():
        return False
    journal = Journal(**pa.ipc.open_stream(place.read_bytes()).read_all().to_pylist()[0])
    if last_commit(context.warehouse) < journal.number:
        _discard(context.warehouse)
        return False
    with context.ledger.attempt(STAGE, journal.days, changes=CHANGES):
        journal.apply(context.warehouse)
    return True


def _place(warehouse: Warehouse) -> Location:
    return warehouse.location / "_journal/ingest.arrow"


def _discard(warehouse: Warehouse) -> None:
    place = _place(warehouse)
    if place.exists():
        filesystem, path = place.arrow
        filesystem.delete_file(path)
