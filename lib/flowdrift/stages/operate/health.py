"""Works out the warehouse's Health. It reads small tables only."""

from datetime import UTC, date, datetime, timedelta
from typing import Any

import pyarrow.compute as pc

from flowdrift.errors import WarehouseError
from flowdrift.policy.calendar import latest_possible_day
from flowdrift.reporting.health import Health, NightState
from flowdrift.stages import drift_window
from flowdrift.stages.context import Context
from flowdrift.stages.infer import infer
from flowdrift.stages.label import label
from flowdrift.stages.operate import serving
from flowdrift.tables.classification import ANSWER_COUNTS
from flowdrift.tables.learning import EVALUATIONS
from flowdrift.tables.traffic import CAPTURES, FLOWS
from flowdrift.warehouse import damage
from flowdrift.warehouse.deliveries import Deliveries
from flowdrift.warehouse.drift import read_open_drift
from flowdrift.warehouse.ledger import Run
from flowdrift.warehouse.lock import current_holder

NIGHTLY = "nightly"


def examine(context: Context, now: datetime | None = None) -> Health:
    now = now or datetime.now(UTC)
    warehouse, ledger, registry = context.warehouse, context.ledger, context.registry
    deliveries, holder = Deliveries.read(warehouse), current_holder(warehouse.location)
    finished = context.finished_days(now, deliveries)
    closed_day = finished.last or now.date()

    night = ledger.latest(NIGHTLY)
    ends = (run.finished_at for run in ledger.runs if run.stage == NIGHTLY and run.is_done)
    success = max(filter(None, ends), default=None)
    # With no success yet, the clock runs from the warehouse's first attempt at anything.
    since = success or min((run.started_at for run in ledger.runs), default=now)

    model, change = registry.serving(), next(reversed(registry.promotions), None)
    newest = next(reversed(registry.models.values()), None)
    stale = {"label": label.due_days(context, finished)}
    drift = replaced_drift = None
    if model and change:
        stale["infer"] = infer.due_days(context, finished)
        stale["drift-window"] = drift_window.due_days(context, finished)
        drift = read_open_drift(warehouse, model.model_id)
        if drift.day is None and change.previous_id:
            replaced_drift = read_open_drift(warehouse, change.previous_id)
    delivered = deliveries.newest_day or date.min
    answered = (day for day in warehouse.rows_by_day(ANSWER_COUNTS) if day <= delivered)
    return Health(
        serving=model,
        weights_problem=_weights_problem(context),
        last_change=change,
        waiting=serving.waiting_model(context),
        refused=newest if newest and registry.standing(newest) == "refused" else None,
        past_repair=_past_repair(context, newest.model_id) if newest else [],
        running=holder.command if holder else None,
        last_night=night,
        night_state=_night_state(night, is_running=bool(holder and holder.command == NIGHTLY)),
        last_success=success,
        night_missed=now - since > timedelta(hours=context.settings.nightly.missed_after_hours),
        failed_runs=_failed_runs(context, night),
        stale_days={stage: days for stage, days in stale.items() if days},
        newest_day=deliveries.newest_day,
        closed_day=closed_day,
        answered_day=max(answered, default=None),
        silent_sensors=_silent_sensors(context, deliveries, closed_day),
        future_days=[day for day in warehouse.rows_by_day(FLOWS) if day > latest_possible_day()],
        damaged_captures=_damaged_captures(context),
        damaged_files=damage.known(warehouse, ledger),
        drift=drift,
        replaced_drift=replaced_drift,
    )


def _night_state(night: Run | None, *, is_running: bool) -> NightState:
    if night is None:
        return "never"
    if night.outcome == "started":
        return "running" if is_running else "killed"
    return night.outcome


def _failed_runs(context: Context, night: Run | None) -> list[Run]:
    def is_told_by_the_night(run: Run) -> bool:
        if night is None or night.outcome != "failed" or night.finished_at is None:
            return False
        return night.started_at <= run.started_at <= night.finished_at

    last = {run.stage: run for run in context.ledger.runs}.values()
    return [run for run in last if run.outcome == "failed" and not is_told_by_the_night(run)]


def _weights_problem(context: Context) -> str | None:
    if model := context.registry.serving():
        try:
            context.registry.weights(model)
        except WarehouseError as problem:
            return str(problem)
    return None


def _silent_sensors(
    context: Context, deliveries: Deliveries, until: date
) -> dict[str, date | None]:
    settings = context.settings
    silent: dict[str, date | None] = {**deliveries.silent_since(until)}
    if seen := {sensor for sensors in deliveries.sensors.values() for sensor in sensors}:
        silent |= {s.sensor: None for s in settings.ingest.sources if s.sensor not in seen}
    return {s: day for s, day in silent.items() if s not in settings.nightly.retired_sensors}


def _damaged_captures(context: Context) -> list[dict[str, Any]]:
    columns = ["sensor", "path", "state", "problem", "last_packet"]
    damaged = context.warehouse.read(CAPTURES, columns, where=pc.field("problem").is_valid())
    return damaged.sort_by([("last_packet", "descending"), ("path", "ascending")]).to_pylist()


def _past_repair(context: Context, model_id: str) -> list[str]:
    needs_labels = (pc.field("model_id") == model_id) & pc.field("needs_labels")
    labels = context.warehouse.read(EVALUATIONS, ["label"], where=needs_labels)["label"]
    return sorted(labels.drop_null().to_pylist())
