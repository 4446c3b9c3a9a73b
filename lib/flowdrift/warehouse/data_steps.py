"""What an upgrade does besides adding tables and columns. Each step is safe to repeat."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy.calendar import latest_possible_day
from flowdrift.settings import Settings
from flowdrift.tables import ALL_TABLES
from flowdrift.tables.history import MODELS, PROMOTIONS
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse import commits
from flowdrift.warehouse.ledger import Day, Ledger
from flowdrift.warehouse.staleness import Staleness, is_untyped, retirement_stage

if TYPE_CHECKING:
    from flowdrift.warehouse.store import Warehouse


def _drop_hadoop_checksums(warehouse: "Warehouse", _: Settings) -> None:
    for table in ALL_TABLES:
        commits.drop_hadoop_checksum(warehouse.location_of(table))


def _type_the_runs(warehouse: "Warehouse", settings: Settings) -> None:
    ledger = Ledger(warehouse)
    staleness = Staleness(ledger, settings)
    judged_from: dict[Day, str] = {}
    untyped = [run for run in ledger.runs if is_untyped(run)]
    for run in untyped:
        if run.stage == "drift-window" and run.is_done:
            if judged_from.get(run.day) == run.inputs:
                run.changes = []  # judged again with the same result, so later days stand
            judged_from[run.day] = run.inputs
        run.inputs = staleness.inputs_of(run).as_json()
    if untyped:
        ledger.save()


def _close_retired_days(warehouse: "Warehouse", settings: Settings) -> None:
    """Format 1 did not record them: they are the days that had rows, and now have none."""
    ledger = Ledger(warehouse)
    for table in (FLOWS, LABELS):
        last_change = {run.day: run for run in ledger.runs if table.name in run.changes}
        filled = {day for day, run in last_change.items() if day and any(run.counts.values())}
        closed = Staleness(ledger, settings).closed_days(table)
        if retired := filled - warehouse.rows_by_day(table).keys() - closed:
            with ledger.attempt(retirement_stage(table), sorted(retired)):
                pass


def _forget_future_days(warehouse: "Warehouse", settings: Settings) -> None:
    """A model that has learned "up to 2099" would never find a newer day to learn from."""
    ledger, latest = Ledger(warehouse), latest_possible_day()

    def newest_real_day(model_id: str) -> Day:
        trained = Staleness(ledger, settings).trained_in(model_id)
        seen = (r.day for r in ledger.runs if r.run_id < trained and FLOWS.name in r.changes)
        return max((day for day in seen if day and day <= latest), default=latest)

    for table, columns in ((MODELS, ("first_day", "last_day")), (PROMOTIONS, ("day",))):
        if warehouse.read(table, where=pc.field(columns[-1]) > pa.scalar(latest)).num_rows:
            rows = warehouse.read(table).to_pylist()
            for row in rows:
                row |= {c: newest_real_day(row["model_id"]) for c in columns if row[c] > latest}
            warehouse.replace(table, rows)


TO_FORMAT: dict[int, tuple[Callable[["Warehouse", Settings], None], ...]] = {
    2: (_drop_hadoop_checksums, _type_the_runs, _close_retired_days, _forget_future_days),
}
