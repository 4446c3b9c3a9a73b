"""Judges the days that are due, stores the verdicts and tells them."""

from datetime import date

import pyarrow.compute as pc

from flowdrift.errors import ExitStatus, MissingInputError
from flowdrift.policy.drift.history import VerdictRow
from flowdrift.policy.drift.state import DRIFTED, State
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.drift_window.loading import load_judge
from flowdrift.stages.drift_window.plan import BASIS, STAGE, Plan, make_plan
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.drift import DRIFT_WINDOWS
from flowdrift.warehouse.deliveries import Deliveries
from flowdrift.warehouse.registry import ModelRecord
from flowdrift.warehouse.store import on_days, sql_text

_DAYS_AT_ONCE = 31
_DAYS_LISTED = 14
_CLASSES_LISTED = 20


def run(context: Context, days: DayRange, fail_on: State | None = None) -> Outcome:
    """`fail_on` applies to the named days, or with none named to the newest day."""
    context.registry.require_serving()
    plan = make_plan(context, days)
    if days.redo and not plan.judged:
        context.flow_days(days)
        raise MissingInputError(
            f"Cannot judge drift {days}: those flows or their labels have not been scored and "
            "counted yet. Run `flowdrift infer` for the same days, then run this again."
        )
    for model_id, due in plan.due.items():
        for i in range(0, len(due), _DAYS_AT_ONCE):
            _judge(context, context.registry.models[model_id], due[i : i + _DAYS_AT_ONCE], plan)
    return _outcome(context, plan, days, fail_on)


def _judge(context: Context, model: ModelRecord, days: list[date], plan: Plan) -> None:
    changes = {day: [] if day in plan.unchanged else [DRIFT_WINDOWS] for day in days}
    with context.staleness.attempt(STAGE, days, BASIS, changes) as attempt:
        judge = load_judge(context, model, days)
        rows = []
        for day in days:
            rows += (verdicts := judge.judge(day))
            attempt.counts[day] = {"model_id": model.model_id} | _tally_states(verdicts)
        own = f"{on_days(days)} AND model_id = {sql_text(model.model_id)}"
        context.warehouse.replace(DRIFT_WINDOWS, rows, own)


def _tally_states(verdicts: list[VerdictRow]) -> VerdictRow:
    states = [row["state"] for row in verdicts if row["label"] is not None]
    whole_model = next(row["state"] for row in verdicts if row["label"] is None)
    listed = (State.SEVERE, State.MILD, State.STABLE, State.TOO_FEW_FLOWS)
    return {"whole_model": str(whole_model)} | {str(s): states.count(s) for s in listed}


def _outcome(context: Context, plan: Plan, days: DayRange, fail_on: State | None) -> Outcome:
    done = plan.due_days
    outcome = Outcome(idle=not done, facts={"judged": done, "not_ready": plan.not_ready})
    outcome.lines.append(
        f"Judged {counted(len(done), 'day')}." if done else "Nothing new to judge."
    )
    if plan.not_ready:
        listed = ", ".join(map(str, plan.not_ready[-_DAYS_LISTED:]))
        outcome.lines.append(
            f"Skipped {counted(len(plan.not_ready), 'day')} that `flowdrift infer` has yet to "
            f"score: {listed}."
        )
    if not plan.judged:
        return outcome

    summaries = {day: context.ledger.counts(STAGE, day) for day in plan.judged}
    delivered = date.max if days.redo else Deliveries.read(context.warehouse).newest_day or date.max
    newest = max((day for day in plan.judged if day <= delivered), default=max(plan.judged))
    own = pc.field("model_id") == plan.judged[newest]
    rows = context.warehouse.read(DRIFT_WINDOWS, days=[newest], where=own).to_pylist()
    outcome.lines += [f"{newest}: {row['reason']}" for row in rows if row["label"] is None]
    drifted = [row for row in rows if row["label"] is not None and row["state"] in DRIFTED]
    drifted.sort(key=lambda row: (row["state"] != State.SEVERE, -row["score"]))
    outcome.tables["days"] = [{"day": day} | summaries[day] for day in done[-_DAYS_LISTED:]]
    outcome.tables["drifted"] = [
        {name: row[name] for name in ("label", "state", "since", "score", "witness")}
        | {"taken_by": ", ".join(row["taken_by"])}
        for row in drifted[:_CLASSES_LISTED]
    ]
    if len(drifted) > _CLASSES_LISTED:
        outcome.lines.append(f"The worst {_CLASSES_LISTED} follow; the view class_health has all.")
    outcome.facts["verdicts"] = rows

    failing = DRIFTED[DRIFTED.index(fail_on) :] if fail_on else ()
    for day in plan.judged if days.redo else [newest]:
        if any(
            summaries[day][state] or summaries[day]["whole_model"] == state for state in failing
        ):
            outcome.exit_status = ExitStatus.DRIFT_FOUND
    return outcome
