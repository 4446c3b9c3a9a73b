"""`maintain`: retention, compaction, and removal of files that no readable version needs."""

import difflib
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any

from flowdrift.errors import ExitStatus, SettingsError
from flowdrift.failures import data_files_named
from flowdrift.policy.calendar import last_closed_day, latest_possible_day
from flowdrift.stages.context import Context
from flowdrift.stages.ingest.journal import recover
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables import ALL_TABLES
from flowdrift.tables.classification import ANSWERS, PREDICTIONS
from flowdrift.tables.declaration import Table
from flowdrift.tables.history import RUNS
from flowdrift.tables.learning import SILVER_SAMPLES
from flowdrift.tables.traffic import FLOWS, FUTURE_FLOWS
from flowdrift.warehouse import commits, damage
from flowdrift.warehouse.staleness import retirement_stage
from flowdrift.warehouse.store import on_days, sql_text

STAGE = "maintain"
RETIRABLE = {
    table.name: table
    for table in ALL_TABLES
    if "day" in table.partition_by or table in (SILVER_SAMPLES, RUNS)
}
# Unless it is named itself, each of these is kept no longer than those.
_FOLLOWS = {ANSWERS: (FLOWS, PREDICTIONS), FUTURE_FLOWS: (FLOWS,)}
_SMALL_FILE_BYTES = 64 << 20


def check_retention(keep_days: Mapping[str, int]) -> None:
    for name in keep_days.keys() - RETIRABLE.keys():
        near = difflib.get_close_matches(name, RETIRABLE, n=1)
        raise SettingsError(
            f"maintain.keep_days names {name!r}, which is no table with retention. "
            + (f"Did you mean {near[0]}?" if near else f"Choose from {', '.join(RETIRABLE)}.")
        )


def run(context: Context, now: datetime | None = None) -> Outcome:
    keep_days = context.settings.maintain.keep_days
    check_retention(keep_days)
    for table, leaders in _FOLLOWS.items():
        if limits := [keep_days[leader.name] for leader in leaders if leader.name in keep_days]:
            keep_days = {table.name: min(limits)} | keep_days
    yesterday = last_closed_day(now or datetime.now(UTC), context.warehouse.time_zone, 0)
    recover(context)
    rows: list[dict[str, Any]] = []
    damaged: list[damage.DamagedFile] = []
    with context.ledger.attempt(STAGE, [None]) as attempt:
        for table in ALL_TABLES:
            retired = 0
            if table.name in keep_days:
                retired = _retire(context, table, yesterday - timedelta(keep_days[table.name] - 1))
            merged = 0
            try:
                merged = _compact(context, table)
            except Exception as error:
                if not (found := damage.named(context.warehouse, data_files_named(error))):
                    raise
                damaged += found
            done = {
                "rows_retired": retired,
                "files_merged": merged,
                "files_removed": commits.vacuum(context.warehouse, table),
            }
            if any(done.values()):
                rows.append({"table": table.name} | done)
        attempt.counts[None] = {"tables": rows}
    damage.remember(context.ledger, {*damaged, *damage.known(context.warehouse, context.ledger)})
    all_retired = counted(sum(row["rows_retired"] for row in rows), "row")
    summary = f"Tidied {counted(len(rows), 'table')}, and retired {all_retired}."
    return Outcome(
        [summary if rows else "Nothing to tidy.", *map(str, damaged)],
        tables={"tables": rows},
        exit_status=ExitStatus.DAMAGED_INPUT if damaged else ExitStatus.DONE,
        idle=not (rows or damaged),
    )


def _retire(context: Context, table: Table, oldest_kept: date) -> int:
    warehouse = context.warehouse
    before = _rows(context, table)
    if table is RUNS:
        context.ledger.forget_before(oldest_kept)
    elif table is SILVER_SAMPLES:
        # A set goes whole or not at all, and one that can still be fine-tuned from stays.
        registry = context.registry
        kept = {
            model.sample_set
            for model in registry.models.values()
            if model.last_day >= oldest_kept or registry.standing(model) in ("serving", "waiting")
        }
        if old := {model.sample_set for model in registry.models.values()} - kept:
            warehouse.delete(table, f"sample_set IN ({', '.join(map(sql_text, sorted(old)))})")
    else:
        if days := [day for day in warehouse.rows_by_day(table) if day < oldest_kept]:
            # Recorded first, so that no kill leaves a day emptied but open to late flows.
            with context.ledger.attempt(retirement_stage(table), days):
                warehouse.delete(table, f"day < '{oldest_kept}'")
        if "flow_id" in table.column_names and (days := _misdated(context, table, oldest_kept)):
            warehouse.delete(table, on_days(days))
    return before - _rows(context, table)


def _misdated(context: Context, table: Table, oldest_kept: date) -> list[date]:
    """Days that have yet to come are as old as their newest file."""
    files = sorted(context.warehouse.files(table, "partition.day", "modification_time"))
    written = {day: datetime.fromtimestamp(ms / 1000, UTC).date() for day, ms in files}
    return [day for day in written if day > latest_possible_day() and written[day] < oldest_kept]


def _rows(context: Context, table: Table) -> int:
    return sum(rows for (rows,) in context.warehouse.files(table, "num_records"))


def _compact(context: Context, table: Table) -> int:
    """How many fewer files the table has afterwards."""
    files = context.warehouse.files(table, "path", "size_bytes")
    small = [path for path, size in files if size < _SMALL_FILE_BYTES]
    if max(Counter(path.rpartition("/")[0] for path in small).values(), default=0) < 2:
        return 0
    if {"flow_id", "client"} & set(table.column_names):  # it grows with traffic
        context.frames.compact(table)
    else:
        commits.compact(context.warehouse, table)
    return len(files) - len(context.warehouse.delta(table).file_uris())
