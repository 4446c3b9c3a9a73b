"""How the warehouse stands, for `status` and the alerts. It reads small tables only."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any

import pyarrow.compute as pc

from flowdrift.policy.calendar import last_closed_day
from flowdrift.policy.drift.state import OpenDrift
from flowdrift.stages import drift_window
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.infer import infer
from flowdrift.stages.label import label
from flowdrift.stages.operate import serving
from flowdrift.tables.learning import EVALUATIONS
from flowdrift.tables.traffic import CAPTURES, FLOWS
from flowdrift.warehouse.drift import read_open_drift
from flowdrift.warehouse.ledger import Run
from flowdrift.warehouse.registry import ModelRecord

NIGHTLY = "nightly"


@dataclass(frozen=True, kw_only=True)
class Health:
    serving: ModelRecord | None
    waiting: ModelRecord | None
    last_night: Run | None
    last_success: datetime | None
    night_missed: bool
    newest_day: date | None
    closed_day: date
    stale_days: dict[str, list[date]]
    damaged_captures: list[dict[str, Any]]
    """Newest first."""
    drift: OpenDrift | None
    past_repair: list[str]


def examine(context: Context, now: datetime | None = None) -> Health:
    now = now or datetime.now(UTC)
    warehouse, settings = context.warehouse, context.settings.nightly
    closed = DayRange(last=last_closed_day(now, warehouse.time_zone, settings.lateness_hours))
    model = context.registry.serving()

    nights = [run for run in context.ledger.runs if run["stage"] == NIGHTLY]
    success = max((run["finished_at"] for run in nights if run["outcome"] == "done"), default=None)
    # With no success yet, the clock runs from the warehouse's first attempt at anything.
    since = success or min((run["started_at"] for run in context.ledger.runs), default=now)

    stale = {"label": label.due_days(context, closed)}
    if model:
        stale["infer"] = infer.due_days(context, closed)
        stale["drift-window"] = drift_window.due_days(context, closed)
    damaged = warehouse.read(
        CAPTURES,
        ["last_packet", "sensor", "path", "state", "problem"],
        where=pc.field("problem").is_valid(),
    )
    return Health(
        serving=model,
        waiting=serving.waiting_model(context),
        last_night=nights[-1] if nights else None,
        last_success=success,
        night_missed=now - since > timedelta(hours=settings.missed_after_hours),
        newest_day=max(warehouse.rows_by_day(FLOWS), default=None),
        closed_day=closed.last or now.date(),
        stale_days={stage: days for stage, days in stale.items() if days},
        damaged_captures=damaged.sort_by([("last_packet", "descending"), ("path", "ascending")])
        .drop_columns("last_packet")
        .to_pylist(),
        drift=read_open_drift(warehouse, model.model_id) if model else None,
        past_repair=_past_repair(context),
    )


def _past_repair(context: Context) -> list[str]:
    """By the gate's look at the newest candidate."""
    newest = next(reversed(context.registry.models), None)
    if newest is None:
        return []
    needs_labels = (pc.field("model_id") == newest) & pc.field("needs_labels")
    labels = context.warehouse.read(EVALUATIONS, ["label"], where=needs_labels)["label"]
    return sorted(labels.drop_null().to_pylist())
