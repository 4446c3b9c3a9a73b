"""Which days and references `infer` has done, and which are due. No Spark."""

from collections import defaultdict
from datetime import date

from flowdrift.policy.drift.days import learned_days
from flowdrift.stages.context import Context, DayRange
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.registry import ModelRecord
from flowdrift.warehouse.staleness import Basis

# Scoring and counting are recorded apart, so that new labels are counted without scoring again.
SCORE = "infer"
COUNT = "infer counts"

_COUNT_SETTINGS = ("infer", "drift.bands")
COUNT_BASIS = Basis(tables=(PREDICTIONS, LABELS), settings=_COUNT_SETTINGS)

DaysByModel = dict[str, list[date]]


def score_basis(model_id: str) -> Basis:
    return Basis(tables=(FLOWS,), facts={"model_id": model_id})


def model_of(context: Context, day: date) -> str:
    """A day keeps the model that first scored it, unless that one is withdrawn."""
    registry = context.registry
    model = registry.models.get(context.staleness.fact(SCORE, day, "model_id"))
    if model is None or registry.standing(model) == "withdrawn":
        model = registry.require_serving()
    return model.model_id


def is_scored(context: Context, day: date) -> bool:
    return context.staleness.is_current(SCORE, day, score_basis(model_of(context, day)))


def days_to_score(context: Context, days: DayRange) -> DaysByModel:
    if days.redo:
        return {context.registry.require_serving().model_id: context.flow_days(days)}
    due: DaysByModel = defaultdict(list)
    for day in context.flow_days(days):
        if not is_scored(context, day):
            due[model_of(context, day)].append(day)
    return due


def days_to_count(context: Context, days: DayRange) -> DaysByModel:
    """The counts of a day whose predictions or labels were retired are left as they are."""
    ledger, staleness = context.ledger, context.staleness
    stale = staleness.stale_days(COUNT, (d for d in ledger.days(SCORE) if d in days), COUNT_BASIS)
    kept = context.warehouse.rows_by_day(PREDICTIONS) if stale else {}
    without_labels = staleness.closed_days(LABELS)
    due: DaysByModel = defaultdict(list)
    for day in stale:
        scoring = ledger.counts(SCORE, day)
        if not scoring or (scoring["scored"] and day not in kept):
            continue
        is_counted = ledger.counts(COUNT, day).get("model_id") == scoring["model_id"]
        if not (is_counted and day in without_labels):
            due[scoring["model_id"]].append(day)
    return due


def due_days(context: Context, days: DayRange) -> list[date]:
    plans = (days_to_score(context, days), days_to_count(context, days))
    return sorted({day for plan in plans for own in plan.values() for day in own})


def reference_stage(model_id: str) -> str:
    return f"infer reference {model_id}"


def reference_basis(context: Context, model: ModelRecord) -> Basis:
    days = learned_days(model.first_day, model.last_day, context.settings.drift)
    return Basis(tables=(FLOWS, LABELS), days=days, settings=_COUNT_SETTINGS)


def reference_days(context: Context, model: ModelRecord) -> dict[date, list[str]]:
    """The days that the model's stored reference was made from, and the sensors left out."""
    stored = context.ledger.counts(reference_stage(model.model_id))
    left_out = stored.get("left_out", {})
    return {date.fromisoformat(day): left_out.get(day, []) for day in stored.get("days", [])}


def reference_is_due(context: Context, model: ModelRecord, usable: set[date]) -> bool:
    """It is renewed only while all the flows and labels that it came from are there."""
    stage, basis = reference_stage(model.model_id), reference_basis(context, model)
    whole = usable - context.staleness.closed_days(LABELS)
    is_renewable = reference_days(context, model).keys() <= whole
    return is_renewable and not context.staleness.is_current(stage, None, basis)
