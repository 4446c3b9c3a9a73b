"""`infer`: score flows with the serving model, and reduce the answers to counts."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import date
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy.drift_days import learned_days
from flowdrift.stages import infer_state as state
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.classification import LABELS, PREDICTIONS
from flowdrift.tables.drift import (
    CONFIDENCE_COUNTS,
    EVIDENCE_COUNTS,
    REFERENCE_COUNTS,
    SENSOR_COUNTS,
)
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.registry import ModelRecord
from flowdrift.warehouse.store import on_days, sql_text

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from flowdrift.policy.counting import RunQuery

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
    present = days.among(
        context.warehouse.rows_by_day(FLOWS),
        "flows",
        "Add some with `flowdrift ingest` or `flowdrift import`.",
    )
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
    frames = context.frames
    inputs = {day: state.score_inputs(context, day) for day in days}
    with context.ledger.attempt(state.SCORE, inputs, [PREDICTIONS, SENSOR_COUNTS]) as attempt:
        flows = frames.read(FLOWS, days)
        frames.replace_days(PREDICTIONS, _predictions(context, flows, model, weights), days)
        totals: dict[date, Counter[str]] = defaultdict(Counter)
        for row in _count_sensors(context, days, model.model_id).to_pylist():
            totals[row["day"]].update(flows=row["flows"], scored=row["scored_flows"])
        for day in days:
            attempt.counts[day] = {"model_id": model.model_id, **totals[day]}


def _predictions(
    context: Context, flows: "DataFrame", model: ModelRecord, weights: bytes
) -> "DataFrame":
    from flowdrift.transforms.scoring import predictions

    shipped = context.spark.sparkContext.broadcast(weights)
    return predictions(flows, model_id=model.model_id, weights=shipped)


def _count_sensors(context: Context, days: list[date], model_id: str | None) -> pa.Table:
    from flowdrift.transforms.scoring import sensor_counts

    counts = sensor_counts(context.frames.read(FLOWS, days)).toArrow()
    counts = counts.append_column("model_id", pa.array([model_id] * len(counts), pa.string()))
    context.warehouse.replace(SENSOR_COUNTS, counts, on_days(days))
    return counts


def _count(context: Context, model: ModelRecord, days: list[date]) -> None:
    from flowdrift.policy.counting import count_confidence

    inputs = {day: state.count_inputs(context, day) for day in days}
    with context.ledger.attempt(state.COUNT, inputs, [CONFIDENCE_COUNTS, EVIDENCE_COUNTS]) as done:
        flows = {day: state.recorded(context, state.SCORE, day)["scored"] for day in days}
        evidence = _evidence(context, model, context.frames.read(PREDICTIONS, days), days, flows)
        confidence = count_confidence(_engine(context), context.settings.infer)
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

    from flowdrift.policy.holdout import HELD_OUT_ONE_IN
    from flowdrift.transforms.labels import held_out

    stage, inputs = state.reference_stage(model.model_id), state.reference_inputs(context, model)
    present = context.warehouse.rows_by_day(FLOWS)
    learned = learned_days(model.first_day, model.last_day, context.settings.drift)
    days = [day for day in learned if day in present]
    used_before = state.recorded(context, stage, None).get("days", [])
    retired = any(date.fromisoformat(day) not in present for day in used_before)
    if retired or context.ledger.is_current(stage, None, inputs):
        return

    weights = context.registry.weights(model)
    with context.ledger.attempt(stage, {None: inputs}, [REFERENCE_COUNTS]) as attempt:
        attempt.counts[None] = {"days": days}
        if not days:
            return
        counted_days = context.warehouse.rows_by_day(SENSOR_COUNTS)
        if uncounted := [day for day in days if day not in counted_days]:
            _count_sensors(context, uncounted, model_id=None)

        flows = context.frames.read(FLOWS, days).where(held_out())
        expected = sum(present[day] for day in days) // HELD_OUT_ONE_IN
        if (one_in := expected // _REFERENCE_FLOWS) > 1:
            flows = flows.where(F.pmod(F.xxhash64(F.coalesce("client", "flow_id")), one_in) == 0)
            expected //= one_in
        # As one day, so that the neighbours of all its few clients are weighed together.
        scored = _predictions(context, flows, model, weights)
        scored = scored.withColumn("day", F.lit(model.last_day)).persist()
        try:
            rows = _evidence(context, model, scored, days, {model.last_day: expected})
        finally:
            scored.unpersist()
        context.warehouse.replace(REFERENCE_COUNTS, rows, f"model_id = {sql_text(model.model_id)}")


def _evidence(
    context: Context,
    model: ModelRecord,
    predictions: "DataFrame",
    days: Sequence[date],
    flows_by_day: dict[date, int],
) -> pa.Table:
    """Also leaves the predictions registered as the view that policy.counting reads."""
    from flowdrift.policy import counting
    from flowdrift.transforms.scoring import countable, fair_labels

    scored = countable(predictions)
    scored.createOrReplaceTempView(counting.SCORED)
    labelled = not context.warehouse.rows_by_day(LABELS).keys().isdisjoint(days)
    if labelled:
        labels = fair_labels(context.frames.read(LABELS, days), last_learned_day=model.last_day)
        scored.join(labels, "flow_id", "inner").createOrReplaceTempView(counting.LABELLED)
    settings = context.settings
    return counting.count_evidence(
        _engine(context), settings.infer, settings.drift.bands, flows_by_day, labelled=labelled
    )


def _engine(context: Context) -> "RunQuery":
    return lambda query: context.spark.sql(query).toArrow()


def _outcome(
    context: Context, model: ModelRecord, scored: list[date], recounted: list[date]
) -> Outcome:
    if not recounted:
        return Outcome(["Nothing to score: every day with flows is up to date."], idle=True)
    rows = [
        {"day": day}
        | state.recorded(context, state.SCORE, day)
        | state.recorded(context, state.COUNT, day)
        for day in recounted
    ]
    lines = []
    if scored:
        flows = counted(sum(row["scored"] for row in rows if row["day"] in scored), "flow")
        lines.append(
            f"Scored {flows} of {counted(len(scored), 'day')} with model {model.model_id}."
        )
    if only_counted := len(recounted) - len(scored):
        lines.append(f"Counted {counted(only_counted, 'day')} again, without scoring.")
    return Outcome(lines, tables={"days": rows})
