"""The counts and earlier verdicts that judging some days takes."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import date, timedelta

import pyarrow.compute as pc

from flowdrift.policy.drift.capture_fault import Counters, add_up
from flowdrift.policy.drift.days import Judge, settling_days
from flowdrift.policy.drift.history import DAYS_REMEMBERED, History, VerdictRow
from flowdrift.policy.drift.sensors import established
from flowdrift.policy.drift.witnesses import Evidence
from flowdrift.stages.context import Context
from flowdrift.stages.drift_window.plan import STAGE
from flowdrift.stages.infer import state as infer_state
from flowdrift.tables.drift import (
    CONFIDENCE_COUNTS,
    DRIFT_WINDOWS,
    EVIDENCE_COUNTS,
    REFERENCE_COUNTS,
    SENSOR_COUNTS,
)
from flowdrift.tables.traffic import CAPTURE_QUALITY
from flowdrift.warehouse.registry import ModelRecord


def load_judge(context: Context, model: ModelRecord, days: list[date]) -> Judge:
    warehouse, settings = context.warehouse, context.settings.drift
    own = pc.field("model_id") == model.model_id
    held_out = Evidence(warehouse.read(REFERENCE_COUNTS, where=own))
    learned = infer_state.reference_days(context, model)
    counter_rows = _counter_rows(context, {*days, *learned})

    needed = {day - timedelta(days=n) for day in days for n in range(settings.max_window_days)}
    needed |= set(settling_days(model.last_day, settings))
    if new := {row["sensor"] for row in counter_rows} - established(held_out, settings):
        needed |= _first_days(context, model, new)
    earlier = [day for day in context.ledger.days(STAGE) if day < days[0]]
    by_paper = settings.rule == "paper"  # its windows chain from the model's first day

    verdicts: dict[date, list[VerdictRow]] = defaultdict(list)
    known_days = None if by_paper else needed | set(earlier[-DAYS_REMEMBERED:])
    columns = ("day", "label", "window_end", "state", "since", "faulty_sensors")
    stored = warehouse.read(DRIFT_WINDOWS, columns, days=known_days, where=own)
    for row in stored.sort_by("window_end").to_pylist():
        verdicts[row["day"]].append(row)
    return Judge(
        model_id=model.model_id,
        classes=model.classes,
        last_learned_day=model.last_day,
        settings=settings,
        time_zone=warehouse.time_zone,
        held_out=held_out,
        evidence=Evidence(warehouse.read(EVIDENCE_COUNTS, days=needed, where=own)),
        confidence=warehouse.read(CONFIDENCE_COUNTS, days=None if by_paper else days, where=own),
        counters={day: _by_sensor(counter_rows, {day: ()}) for day in days},
        usual_counters=_by_sensor(counter_rows, learned),
        history=History({day: rows for day, rows in verdicts.items() if day not in days}),
    )


def _first_days(context: Context, model: ModelRecord, sensors: Collection[str]) -> set[date]:
    """The days that can hold these sensors' own reference."""
    wanted = (pc.field("model_id") == model.model_id) & pc.field("sensor").isin(list(sensors))
    rows = context.warehouse.read(SENSOR_COUNTS, ["sensor", "day"], where=wanted).sort_by("day")
    by_sensor = rows.group_by("sensor", use_threads=False).aggregate([("day", "list")])
    first = context.settings.drift.reference_days
    return {day for days in by_sensor["day_list"].to_pylist() for day in days[:first]}


def _counter_rows(context: Context, days: Collection[date]) -> list[VerdictRow]:
    quality = context.warehouse.read(CAPTURE_QUALITY, days=days)
    # Both tables have these two, and those of sensor_counts cover imported flows as well.
    quality = quality.drop_columns(["flows", "no_start_flows"])
    return context.warehouse.read(SENSOR_COUNTS, days=days).to_pylist() + quality.to_pylist()


def _by_sensor(rows: list[VerdictRow], days: Mapping[date, Collection[str]]) -> dict[str, Counters]:
    """`days` gives the sensors to leave out on each day."""
    kept = defaultdict(list)
    for row in rows:
        if row["day"] in days and row["sensor"] not in days[row["day"]]:
            kept[row["sensor"]].append(row)
    return {sensor: add_up(own) for sensor, own in kept.items()}
