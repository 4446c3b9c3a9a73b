"""`maintain`: retention, compaction, and removal of files that no readable version needs."""

import difflib
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any

from flowdrift.errors import SettingsError
from flowdrift.policy.calendar import last_closed_day
from flowdrift.stages.context import Context
from flowdrift.stages.ingest.journal import recover
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables import ALL_TABLES
from flowdrift.tables.declaration import Table
from flowdrift.tables.history import RUNS
from flowdrift.tables.learning import SILVER_SAMPLES
from flowdrift.warehouse import commits
from flowdrift.warehouse.store import sql_text

STAGE = "maintain"
RETIRABLE = {
    table.name: table
    for table in ALL_TABLES
    if "day" in table.partition_by or table in (SILVER_SAMPLES, RUNS)
}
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
    yesterday = last_closed_day(now or datetime.now(UTC), context.warehouse.time_zone, 0)
    recover(context)
    rows: list[dict[str, Any]] = []
    with context.ledger.attempt(STAGE, [None]) as attempt:
        for table in ALL_TABLES:
            retired = 0
            if table.name in keep_days:
                retired = _retire(context, table, yesterday - timedelta(keep_days[table.name] - 1))
            done = {
                "rows_retired": retired,
                "files_merged": _compact(context, table),
                "files_removed": commits.vacuum(context.warehouse, table),
            }
            if any(done.values()):
                rows.append({"table": table.name} | done)
        attempt.counts[None] = {"tables": rows}
    all_retired = counted(sum(row["rows_retired"] for row in rows), "row")
    summary = f"Tidied {counted(len(rows), 'table')}, and retired {all_retired}."
    return Outcome(
        [summary if rows else "Nothing to tidy."], tables={"tables": rows}, idle=not rows
    )


def _retire(context: Context, table: Table, oldest_kept: date) -> int:
    warehouse = context.warehouse
    before = warehouse.dataset(table).count_rows()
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
    elif min(warehouse.rows_by_day(table), default=date.max) < oldest_kept:
        warehouse.delete(table, f"day < '{oldest_kept}'")
    return before - warehouse.dataset(table).count_rows()


def _compact(context: Context, table: Table) -> int:
    """How many fewer files the table has afterwards."""
    files = context.warehouse.files(table, "path", "size_bytes")
    small = [path for path, size in files if size < _SMALL_FILE_BYTES]
    if max(Counter(path.rpartition("/")[0] for path in small).values(), default=0) < 2:
        return 0
    if "flow_id" in table.column_names:  # it grows with traffic
        context.frames.compact(table)
    else:
        commits.compact(context.warehouse, table)
    return len(files) - len(context.warehouse.delta(table).file_uris())
