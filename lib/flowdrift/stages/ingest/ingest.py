"""`ingest`: capture files to `flows` and `captures`."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.capture.accounts import Capture, unreadable_id
from flowdrift.capture.files import CaptureFile, list_files, no_captures_error, require_sources
from flowdrift.capture.heads import Head
from flowdrift.capture.intake import Heads, Intake, read_heads
from flowdrift.files.location import Location
from flowdrift.settings.capture import Source
from flowdrift.stages.context import Context
from flowdrift.stages.ingest.journal import Journal, recover
from flowdrift.stages.ingest.summary import describe_captures
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.traffic import CAPTURE_FILES, CAPTURES
from flowdrift.warehouse.store import Warehouse


def run(context: Context, sources: Iterable[Source], *, settled_only: bool = False) -> Outcome:
    """With `settled_only`, files still being written wait, and old damage is not told again."""
    sources, warehouse = list(sources), context.warehouse
    require_sources(sources)
    files = list_files(sources, leave_out=warehouse.location)
    was_interrupted = recover(context)
    unchanged = _unchanged_files(warehouse, files)
    heads = read_heads([file for file in files if file not in unchanged])
    settling = timedelta(minutes=context.settings.ingest.settle_minutes)
    unsettled_after = datetime.now(UTC) - settling if settled_only else None
    intake = Intake(heads, _related_captures(warehouse, heads), unsettled_after)
    if not (settled_only or intake.unread or intake.captures or _repeated(intake, unchanged)):
        raise no_captures_error(sources)

    intake.superseded |= _outdated_placeholders(warehouse, sources, heads)
    if intake.unread:
        from flowdrift.stages.ingest.spark import meter_and_store

        journal = meter_and_store(context, intake)
    else:
        journal = Journal.of(warehouse, intake)
        journal.apply(warehouse)

    repeated = _repeated(intake, unchanged)
    told_again = [] if settled_only else _captures_by_id(warehouse, repeated, damaged_only=True)
    outcome = describe_captures(list(intake.captures.values()), told_again)
    if journal.days:
        first, last = min(journal.days), max(journal.days)
        outcome.lines.append(f"Days changed: {first}" + (f" to {last}." if last > first else "."))
    if repeated:
        outcome.lines.append(f"Left out {counted(len(repeated), 'file')} already ingested.")
    if intake.waiting:
        waiting = counted(len(intake.waiting), "file")
        outcome.lines.append(f"Left {waiting} for the next run: still being written.")
    if was_interrupted:
        outcome.lines.append("Finished the work of an ingest that was interrupted.")
    outcome.facts |= {
        "days": journal.days,
        "already_ingested": len(repeated),
        "waiting": [file.path for file in intake.waiting],
    }
    outcome.idle = not (intake.captures or was_interrupted)
    return outcome


def _repeated(intake: Intake, unchanged: dict[CaptureFile, str | None]) -> list[str]:
    """For each file that held nothing new, the capture that it repeats."""
    read = {(capture["sensor"], capture["path"]) for capture in intake.captures.values()}
    return [
        capture_id
        for file, capture_id in (unchanged | intake.seen).items()
        if capture_id and (file.sensor, file.path) not in read
    ]


def _outdated_placeholders(warehouse: Warehouse, sources: list[Source], heads: Heads) -> set[str]:
    """Rows with no packets, of files that now hold something else or are being tried again."""
    holds = {(f.sensor, f.path): h.capture_id for f, h in heads.items() if isinstance(h, Head)}
    roots = [(source.sensor, f"{Location.parse(source.path)}/") for source in sources]

    def is_outdated(capture_id: str, sensor: str, path: str) -> bool:
        if capture_id == unreadable_id(sensor, path):
            return any(sensor == own and f"{path}/".startswith(root) for own, root in roots)
        return holds.get((sensor, path), capture_id) != capture_id

    rows = warehouse.read(
        CAPTURES, ["capture_id", "sensor", "path"], where=pc.field("packets") == 0
    )
    return {row["capture_id"] for row in rows.to_pylist() if is_outdated(**row)}


def _unchanged_files(
    warehouse: Warehouse, files: Sequence[CaptureFile]
) -> dict[CaptureFile, str | None]:
    """Files with the path, size and time that an earlier run saw. They are not opened."""
    listed = {(file.sensor, file.path, file.size, file.modified): file for file in files}
    paths = pa.array([file.path for file in files], pa.string())
    unchanged = {}
    for row in warehouse.read(CAPTURE_FILES, where=pc.field("path").isin(paths)).to_pylist():
        file = listed.get((row["sensor"], row["path"], row["file_bytes"], row["modified"]))
        if file and (row["capture_id"] or not file.must_be_capture):
            unchanged[file] = row["capture_id"]
    return unchanged


def _related_captures(warehouse: Warehouse, heads: Heads) -> list[Capture]:
    """Stored captures that equal one of these files, or begin with the same packet."""
    readable = [head for head in heads.values() if isinstance(head, Head)]
    if not readable:
        return []
    ids = [head.capture_id for head in readable]
    openings = pa.array([head.digests[0] for head in readable if head.digests], pa.int64())
    for batch in warehouse.dataset(CAPTURES).to_batches(["capture_id", "head_digests"]):
        digests = batch["head_digests"]
        rows = pc.list_parent_indices(digests).filter(pc.is_in(digests.flatten(), openings))
        ids += batch["capture_id"].take(rows).to_pylist()
    return _captures_by_id(warehouse, ids)


def _captures_by_id(
    warehouse: Warehouse, ids: list[str], *, damaged_only: bool = False
) -> list[Capture]:
    wanted = pc.field("capture_id").isin(pa.array(ids, pa.string()))
    if damaged_only:
        wanted &= pc.field("problem").is_valid()
    return warehouse.read(CAPTURES, where=wanted).to_pylist() if ids else []
