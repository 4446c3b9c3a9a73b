"""`ingest`: capture files to `flows` and `captures`."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import partial

from flowdrift.capture.accounts import Capture
from flowdrift.capture.files import CaptureFile, list_files, no_captures_error, require_sources
from flowdrift.capture.heads import Head
from flowdrift.capture.intake import Heads, Intake, read_heads
from flowdrift.capture.metering import Metering
from flowdrift.errors import ExitStatus
from flowdrift.settings.capture import Source
from flowdrift.stages.context import Context
from flowdrift.stages.imports import subscribers
from flowdrift.stages.ingest import known, lookups, restore
from flowdrift.stages.ingest.changes import Changes
from flowdrift.stages.ingest.journal import commit, recover
from flowdrift.stages.ingest.reach import StoredFile
from flowdrift.stages.ingest.summary import describe_captures, describe_changes
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.traffic import FLOWS

_PATHS_SHOWN = 3


def run(context: Context, sources: Iterable[Source], *, settled_only: bool = False) -> Outcome:
    """With `settled_only`, files still being written wait, and old damage is left as it is."""
    sources, warehouse = list(sources), context.warehouse
    require_sources(sources)
    files = list_files(sources, leave_out=warehouse.location)
    was_interrupted = recover(context)
    maps = subscribers.refresh(context)
    lookups.forget(warehouse)
    unchanged = known.unchanged_files(warehouse, files)
    heads = read_heads([file for file in files if file not in unchanged])
    related = known.related_captures(warehouse, heads)
    if restored := None if settled_only else _restore(context, unchanged, heads, related):
        related = known.related_captures(warehouse, heads)

    settling = timedelta(minutes=context.settings.ingest.settle_minutes)
    unsettled_after = datetime.now(UTC) - settling if settled_only else None
    intake = Intake(heads, related, unsettled_after, partial(known.captures_between, warehouse))
    if not (settled_only or intake.unread or intake.captures or _repeated(intake, unchanged)):
        raise no_captures_error(sources)
    intake.superseded |= known.outdated_placeholders(warehouse, sources, heads)
    changes = _store(context, intake)

    repeated = _repeated(intake, unchanged)
    told_again = (
        [] if settled_only else known.captures_by_id(warehouse, repeated, damaged_only=True)
    )
    outcome = describe_captures(list(intake.captures.values()), told_again)
    for more in filter(None, (describe_changes(changes), restored, maps)):
        outcome.lines += more.lines
        outcome.facts |= more.facts
        outcome.tables |= more.tables
        outcome.exit_status = max(outcome.exit_status, more.exit_status)
    if repeated and not restored:
        outcome.lines.append(f"Left out {counted(len(repeated), 'file')} already ingested.")
    if intake.waiting:
        waiting = counted(len(intake.waiting), "file")
        outcome.lines.append(f"Left {waiting} for the next run: still being written.")
    if was_interrupted:
        outcome.lines.append("Finished the work of an ingest that was interrupted.")
    outcome.facts |= {
        "already_ingested": len(repeated),
        "waiting": [file.path for file in intake.waiting],
    }
    outcome.idle = maps.idle and not (intake.captures or was_interrupted or restored)
    return outcome


def _store(context: Context, metering: Metering, damaged: Iterable[StoredFile] = ()) -> Changes:
    changes, damaged = Changes(), list(damaged)
    if metering.unread:
        from flowdrift.stages.ingest.spark import prepare

        changes = prepare(context, metering, damaged)
    commit(context, metering, changes, recounted={file.day for file in damaged})
    return changes


def _restore(
    context: Context, unchanged: dict[CaptureFile, str | None], heads: Heads, related: list[Capture]
) -> Outcome | None:
    """Only when asked, since it also brings back subscribers who were erased."""
    beginnings = {(c["sensor"], *c["head_digests"][:1]): c["capture_id"] for c in related}
    given = unchanged | {
        file: beginnings.get((file.sensor, *head.digests[:1]))
        for file, head in heads.items()
        if isinstance(head, Head)
    }
    restoration = restore.plan(context, given, heads)
    if not restoration or not restoration.unread:
        return None
    before = sum(context.warehouse.rows_by_day(FLOWS).values())
    changes = _store(context, restoration, restoration.damaged)
    dropped = set(changes.removed).intersection(restoration.damaged)
    lost = sum(file.rows for file in dropped)
    flows = sum(context.warehouse.rows_by_day(FLOWS).values()) - before + lost
    outcome = Outcome([f"Restored {counted(flows, 'flow')}."], facts={"restored_flows": flows})
    if dropped:
        files = counted(len(dropped), "damaged file")
        outcome.lines[0] += f" Dropped {files} of `flows`, which held {lost:,}."
    if missing := restoration.missing:
        paths = ", ".join(capture["path"] for capture in missing[:_PATHS_SHOWN])
        outcome.lines.append(
            f"Could not find {counted(len(missing), 'capture')} of that time, such as {paths}. "
            "Ingest those too, to restore the rest."
        )
        outcome.exit_status = ExitStatus.DAMAGED_INPUT
    if context.ledger.latest("erase"):
        outcome.lines.append("Subscribers who were erased may be among them. Erase those again.")
    return outcome


def _repeated(intake: Intake, unchanged: dict[CaptureFile, str | None]) -> list[str]:
    """For each file that held nothing new, the capture that it repeats."""
    read = {(capture["sensor"], capture["path"]) for capture in intake.captures.values()}
    return [
        capture_id
        for file, capture_id in (unchanged | intake.seen).items()
        if capture_id and (file.sensor, file.path) not in read
    ]
