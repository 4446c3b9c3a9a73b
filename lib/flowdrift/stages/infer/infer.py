"""`infer`: score flows with the serving model, and reduce the answers to counts."""

import logging
from collections import defaultdict
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow.compute as pc

from flowdrift.policy.drift.capture_fault import add_up
from flowdrift.policy.drift.days import learned_days
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.infer import state
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.drift import (
    CONFIDENCE_COUNTS,
    EVIDENCE_COUNTS,
    REFERENCE_COUNTS,
    SENSOR_COUNTS,
)
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.drift import read_open_drift
from flowdrift.warehouse.registry import ModelRecord
from flowdrift.warehouse.store import on_days, sql_text

if TYPE_CHECKING:
    from flowdrift.stages.infer.tasks import ShippedModel

log = logging.getLogger(__name__)

# Counts are bounded for a day; this bounds them for a long catch-up.
_DAYS_AT_ONCE = 14
_REFERENCE_FLOWS = 2_000_000


def run(context: Context, days: DayRange) -> Outcome:
    model = context.registry.require_serving()
    to_score = _days_to_score(context, days)
    if to_score:
        _score(context, model, to_score)

    to_count: dict[str, list[date]] = defaultdict(list)
    for day in _days_to_count(context, days):
        to_count[state.recorded(context, state.SCORE, day)["model_id"]].append(day)
    for model_id, its_days in to_count.items():
        scorer = context.registry.models[model_id]
        _keep_reference(context, scorer)
        for i in range(0, len(its_days), _DAYS_AT_ONCE):
            _count(context, scorer, its_days[i : i + _DAYS_AT_ONCE])
    return _outcome(context, model, to_score, sorted(d for ds in to_count.values() for d in ds))


def due_days(context: Context, days: DayRange) -> list[date]:
    return sorted({*_days_to_score(context, days), *_days_to_count(context, days)})


def _days_to_score(context: Context, days: DayRange) -> list[date]:
    present = context.flow_days(days)
    return [day for day in present if days.redo or not state.is_scored(context, day)]


def _days_to_count(context: Context, days: DayRange) -> list[date]:
    """Counts of a day whose predictions were retired are left as they are."""
    scored = {run["day"] for run in context.ledger.runs if run["stage"] == state.SCORE}
    stale = sorted(day for day in scored if day in days and not state.is_counted(context, day))
    kept = context.warehouse.rows_by_day(PREDICTIONS) if stale else {}
    facts = {day: state.recorded(context, state.SCORE, day) for day in stale}
    return [day for day in stale if facts[day] and (day in kept or not facts[day]["scored"])]


def _score(context: Context, model: ModelRecord, days: list[date]) -> None:
    weights = context.registry.weights(model)
    log.info("Scoring %s with model %s.", counted(len(days), "day"), model.model_id)
    inputs = {day: state.score_inputs(context, day) for day in days}
    shipped = _ship(context, model, weights)
    with context.ledger.attempt(state.SCORE, inputs, [PREDICTIONS, SENSOR_COUNTS]) as attempt:
        sensors = _scan(context, days, shipped)
        for day in days:
            total = add_up(row for row in sensors if row["day"] == day)
            counts = {"flows": total["flows"], "scored": total["scored_flows"]}
            attempt.counts[day] = {"model_id": model.model_id} | counts


def _ship(context: Context, model: ModelRecord, weights: bytes) -> "ShippedModel":
    from flowdrift.stages.infer.tasks import ShippedModel

    return ShippedModel(model.model_id, context.spark.sparkContext.broadcast(weights))


def _scan(context: Context, days: list[date], model: "ShippedModel | None") -> list[dict[str, Any]]:
    """Replace the days' `sensor_counts`, which are returned, and with a model their predictions."""
    from flowdrift.stages.infer.tasks import scan
    from flowdrift.warehouse import commits, direct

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


def _count(context: Context, model: ModelRecord, days: list[date]) -> None:
    from flowdrift.policy.counts import queries as count_queries
    from flowdrift.policy.counts import rows as counting
    from flowdrift.stages.infer.sums import sums_of_stored

    settings, inputs = context.settings, {day: state.count_inputs(context, day) for day in days}
    with context.ledger.attempt(state.COUNT, inputs, [CONFIDENCE_COUNTS, EVIDENCE_COUNTS]) as done:
        flows = {day: state.recorded(context, state.SCORE, day)["scored"] for day in days}
        queries = count_queries.confidence(settings.infer)
        queries |= count_queries.evidence(settings.infer, settings.drift.bands, flows)
        sums = sums_of_stored(context, model, days, queries)
        confidence = counting.confidence_rows(sums)
        evidence = counting.evidence_rows(sums, settings.drift.bands)
        own = f"{on_days(days)} AND model_id = {sql_text(model.model_id)}"
        context.warehouse.replace(CONFIDENCE_COUNTS, confidence, own)
        context.warehouse.replace(EVIDENCE_COUNTS, evidence, own)
        for day in days:
            of_day = confidence.filter(pc.field("day") == day)
            unknown = pc.sum(of_day["unknown_flows"], min_count=0).as_py()
            done.counts[day] = {"model_id": model.model_id, "unknown": unknown}


def _keep_reference(context: Context, model: ModelRecord) -> None:
    """Make the model's reference, or renew it while all the flows that it came from are there."""
    from pyspark.sql import functions as F

    from flowdrift.policy.counts import queries as count_queries
    from flowdrift.policy.counts import rows as counting
    from flowdrift.policy.learning.holdout import HELD_OUT_ONE_IN
    from flowdrift.stages.infer.sums import sums_of_frame
    from flowdrift.stages.infer.tasks import scored_frame
    from flowdrift.transforms.labels import held_out

    stage, inputs = state.reference_stage(model.model_id), state.reference_inputs(context, model)
    present = context.warehouse.rows_by_day(FLOWS)
    learned = learned_days(model.first_day, model.last_day, context.settings.drift)
    retired = any(day not in present for day in state.reference_days(context, model))
    if retired or context.ledger.is_current(stage, None, inputs):
        return

    # A passing capture fault is not normal. One that lasted until the training is, from now on.
    faults = read_open_drift(context.warehouse, model.model_id).fault_days
    days = [d for d in learned if d in present and (d not in faults or model.last_day in faults)]
    weights = context.registry.weights(model)
    with context.ledger.attempt(stage, {None: inputs}, [REFERENCE_COUNTS]) as attempt:
        attempt.counts[None] = {"days": days}
        if not days:
            return
        counted_days = context.warehouse.rows_by_day(SENSOR_COUNTS)
        if uncounted := [day for day in days if day not in counted_days]:
            _scan(context, uncounted, model=None)

        flows = context.frames.read(FLOWS, days).where(held_out())
        total = sum(present[day] for day in days)
        expected = total // HELD_OUT_ONE_IN
        if (one_in := expected // _REFERENCE_FLOWS) > 1:
            flows = flows.where(F.pmod(F.xxhash64(F.coalesce("client", "flow_id")), one_in) == 0)
            expected //= one_in
        # As one day, so that the neighbours of all its few clients are weighed together.
        scored = scored_frame(flows, _ship(context, model, weights))
        scored = scored.withColumn("day", F.lit(model.last_day))
        infer, bands = context.settings.infer, context.settings.drift.bands
        queries = count_queries.evidence(infer, bands, {model.last_day: expected})
        sums = sums_of_frame(context, model, days, queries, scored, at_most=total)
        rows = counting.evidence_rows(sums, bands)
        context.warehouse.replace(REFERENCE_COUNTS, rows, f"model_id = {sql_text(model.model_id)}")


def _outcome(
    context: Context, model: ModelRecord, scored: list[date], recounted: list[date]
) -> Outcome:
    if not recounted:
        return Outcome(["Nothing to score: every day with flows is up to date."], idle=True)
    facts = {
        day: state.recorded(context, state.SCORE, day) | state.recorded(context, state.COUNT, day)
        for day in recounted
    }
    lines = []
    if scored:
        flows = counted(sum(facts[day]["scored"] for day in scored), "flow")
        lines.append(
            f"Scored {flows} of {counted(len(scored), 'day')} with model {model.model_id}."
        )
    if only_counted := len(recounted) - len(scored):
        lines.append(f"Counted {counted(only_counted, 'day')} again, without scoring.")
    return Outcome(lines, tables={"days": [{"day": day} | facts[day] for day in recounted]})
