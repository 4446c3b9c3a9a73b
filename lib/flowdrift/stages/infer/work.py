"""The Spark jobs of `infer`: scoring, counting, and a model's reference."""

import logging
from collections import defaultdict
from datetime import date
from functools import partial
from typing import Any

import pyarrow.compute as pc
from pyspark.sql import functions as F

from flowdrift.policy.counts import queries as count_queries
from flowdrift.policy.counts import rows as counting
from flowdrift.policy.drift.capture_fault import add_up
from flowdrift.policy.learning.holdout import HELD_OUT_ONE_IN
from flowdrift.stages.context import Context
from flowdrift.stages.infer import state
from flowdrift.stages.infer.sums import sums_of_frame, sums_of_stored
from flowdrift.stages.infer.tasks import ShippedModel, scan, scored_frame
from flowdrift.stages.outcome import counted
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.drift import (
    CONFIDENCE_COUNTS,
    EVIDENCE_COUNTS,
    REFERENCE_COUNTS,
    SENSOR_COUNTS,
)
from flowdrift.tables.traffic import FLOWS
from flowdrift.transforms.labels import held_out
from flowdrift.warehouse import commits, direct
from flowdrift.warehouse.drift import read_open_drift
from flowdrift.warehouse.registry import ModelRecord
from flowdrift.warehouse.store import on_days, sql_text

log = logging.getLogger(__name__)

# Counts are bounded for a day; this bounds them for a long catch-up.
_DAYS_AT_ONCE = 14
_REFERENCE_FLOWS = 2_000_000


def score(context: Context, model: ModelRecord, days: list[date]) -> None:
    weights = context.registry.weights(model)
    log.info("Scoring %s with model %s.", counted(len(days), "day"), model.model_id)
    shipped = _ship(context, model, weights)
    basis, changes = state.score_basis(model.model_id), [PREDICTIONS, SENSOR_COUNTS]
    with context.staleness.attempt(state.SCORE, days, basis, changes) as attempt:
        sensors = _scan(context, days, shipped)
        for day in days:
            total = add_up(row for row in sensors if row["day"] == day)
            counts = {"flows": total["flows"], "scored": total["scored_flows"]}
            attempt.counts[day] = {"model_id": model.model_id} | counts


def _ship(context: Context, model: ModelRecord, weights: bytes) -> ShippedModel:
    return ShippedModel(model.model_id, context.spark.sparkContext.broadcast(weights))


def _scan(context: Context, days: list[date], model: ShippedModel | None) -> list[dict[str, Any]]:
    """Replace the days' `sensor_counts`, which are returned, and with a model their predictions."""
    warehouse, cluster = context.warehouse, context.spark.sparkContext
    shares = direct.share_out(warehouse, FLOWS, days, cluster.defaultParallelism)
    task = partial(scan, model=model, predictions=warehouse.location_of(PREDICTIONS))
    results = cluster.parallelize(shares, len(shares)).map(task).collect()
    if model:
        files = [result.predictions for result in results if result.predictions]
        commits.replace_days(warehouse, PREDICTIONS, files, days)

    parts = defaultdict(list)
    for row in (row for result in results for row in result.sensor_counts):
        parts[row["day"], row["sensor"]].append(row)
    sensors = [
        {"day": day, "sensor": sensor, "model_id": model and model.model_id, **add_up(rows)}
        for (day, sensor), rows in parts.items()
    ]
    warehouse.replace(SENSOR_COUNTS, sensors, on_days(days))
    return sensors


def count(context: Context, model: ModelRecord, days: list[date]) -> None:
    for first in range(0, len(days), _DAYS_AT_ONCE):
        _count(context, model, days[first : first + _DAYS_AT_ONCE])


def _count(context: Context, model: ModelRecord, days: list[date]) -> None:
    settings, changes = context.settings, [CONFIDENCE_COUNTS, EVIDENCE_COUNTS]
    with context.staleness.attempt(state.COUNT, days, state.COUNT_BASIS, changes) as attempt:
        flows = {day: context.ledger.counts(state.SCORE, day)["scored"] for day in days}
        queries = count_queries.confidence(settings.infer)
        queries |= count_queries.evidence(
            settings.infer, settings.drift.bands, flows, model.knows_background
        )
        sums = sums_of_stored(context, model, days, queries)
        confidence = counting.confidence_rows(sums)
        evidence = counting.evidence_rows(sums, settings.drift.bands)
        own = f"{on_days(days)} AND model_id = {sql_text(model.model_id)}"
        context.warehouse.replace(CONFIDENCE_COUNTS, confidence, own)
        context.warehouse.replace(EVIDENCE_COUNTS, evidence, own)
        for day in days:
            of_day = confidence.filter(pc.field("day") == day)
            unknown = pc.sum(of_day["unknown_flows"], min_count=0).as_py()
            attempt.counts[day] = {"model_id": model.model_id, "unknown": unknown}


def make_reference(context: Context, model: ModelRecord, usable: set[date]) -> None:
    stage, basis = state.reference_stage(model.model_id), state.reference_basis(context, model)
    days = [day for day in basis.days or () if day in usable]
    left_out = _faults_to_leave_out(context, model, days)
    weights = context.registry.weights(model)
    with context.staleness.attempt(stage, [None], basis, [REFERENCE_COUNTS]) as attempt:
        attempt.counts[None] = {"days": days, "left_out": {str(d): s for d, s in left_out.items()}}
        if not days:
            return
        counted_days = context.warehouse.rows_by_day(SENSOR_COUNTS)
        if uncounted := [day for day in days if day not in counted_days]:
            _scan(context, uncounted, model=None)

        flows = context.frames.read(FLOWS, days).where(held_out())
        for day, sensors in left_out.items():
            flows = flows.where(~((F.col("day") == day) & F.col("sensor").isin(sensors)))
        present = context.warehouse.rows_by_day(FLOWS)
        total = sum(present[day] for day in days)
        expected = total // HELD_OUT_ONE_IN
        if (one_in := expected // _REFERENCE_FLOWS) > 1:
            flows = flows.where(F.pmod(F.xxhash64(F.coalesce("client", "flow_id")), one_in) == 0)
            expected //= one_in
        # As one day, so that the neighbours of all its few clients are weighed together.
        scored = scored_frame(flows, _ship(context, model, weights))
        scored = scored.withColumn("day", F.lit(model.last_day))
        infer, bands = context.settings.infer, context.settings.drift.bands
        queries = count_queries.evidence(
            infer, bands, {model.last_day: expected}, model.knows_background
        )
        sums = sums_of_frame(context, model, days, queries, scored, at_most=total)
        rows = counting.evidence_rows(sums, bands)
        context.warehouse.replace(REFERENCE_COUNTS, rows, f"model_id = {sql_text(model.model_id)}")


def _faults_to_leave_out(
    context: Context, model: ModelRecord, days: list[date]
) -> dict[date, list[str]]:
    """A capture fault is not normal, unless it lasted until a person trained from scratch."""
    faults = read_open_drift(context.warehouse, model.model_id).fault_days
    accepted = () if model.parent_id else faults.get(model.last_day, ())
    left_out = {day: [s for s in faults.get(day, ()) if s not in accepted] for day in days}
    return {day: sensors for day, sensors in left_out.items() if sensors}
