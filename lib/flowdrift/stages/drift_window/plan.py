"""Which days need a verdict."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import date

from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.infer import state as infer_state
from flowdrift.tables.drift import CONFIDENCE_COUNTS, DRIFT_WINDOWS, EVIDENCE_COUNTS
from flowdrift.warehouse.staleness import Basis

STAGE = "drift-window"
BASIS = Basis(tables=(CONFIDENCE_COUNTS, EVIDENCE_COUNTS), settings=("drift",))


@dataclass
class Plan:
    due: dict[str, list[date]] = field(default_factory=lambda: defaultdict(list))
    """For each model, the days to judge."""
    unchanged: set[date] = field(default_factory=set)
    """Those of them that are current, and are judged again only because they were named."""
    judged: dict[date, str] = field(default_factory=dict)
    """The model of each day in range that has, or is about to have, a current verdict."""
    not_ready: list[date] = field(default_factory=list)

    @property
    def due_days(self) -> list[date]:
        return sorted(day for days in self.due.values() for day in days)


def due_days(context: Context, days: DayRange) -> list[date]:
    return make_plan(context, days).due_days


def make_plan(context: Context, days: DayRange) -> Plan:
    """A verdict builds on the model's reference and its earlier verdicts."""
    ledger, plan = context.ledger, Plan()
    with_flows = set(context.flow_days(DayRange()))
    with_counts = context.warehouse.rows_by_day(EVIDENCE_COUNTS)
    builds_on: dict[str, int] = {}
    overtaken: set[str] = set()
    for day in sorted({*ledger.days(infer_state.COUNT), *with_flows}):
        model_id = ledger.counts(infer_state.COUNT, day).get("model_id")
        scoring = ledger.counts(infer_state.SCORE, day)
        if (
            model_id is None
            or scoring.get("model_id", model_id) != model_id
            or (day in with_flows and not infer_state.is_scored(context, day))
        ):
            plan.not_ready += [day] if day in days else []
            continue
        if model_id not in builds_on:
            reference = ledger.latest(infer_state.reference_stage(model_id))
            builds_on[model_id] = reference.run_id if reference else 0
        if day in days and (day in with_counts or scoring.get("scored") == 0):
            plan.judged[day] = model_id
            basis = replace(BASIS, after_run=builds_on[model_id])
            if model_id in overtaken or not context.staleness.is_current(STAGE, day, basis):
                overtaken.add(model_id)
                plan.due[model_id].append(day)
            elif days.redo:
                plan.unchanged.add(day)
                plan.due[model_id].append(day)
        builds_on[model_id] = max(builds_on[model_id], ledger.changed_in(day, DRIFT_WINDOWS))
    return plan
