"""`drift-window`: counts to verdicts. It reads no flows, and needs neither Spark nor torch."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date, timedelta

import pyarrow.compute as pc

from flowdrift.errors import ExitStatus, MissingInputError
from flowdrift.policy.drift.capture_fault import Counters, add_up
from flowdrift.policy.drift.days import Judge, settling_days
from flowdrift.policy.drift.history import DAYS_REMEMBERED, History, VerdictRow
from flowdrift.policy.drift.state import DRIFTED, State
from flowdrift.policy.drift.witnesses import Evidence
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.infer import state as infer_state
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.drift import (
    CONFIDENCE_COUNTS,
    DRIFT_WINDOWS,
    EVIDENCE_COUNTS,
    REFERENCE_COUNTS,
    SENSOR_COUNTS,
)
from flowdrift.tables.traffic import CAPTURE_QUALITY, FLOWS
from flowdrift.warehouse.registry import ModelRecord
from flowdrift.warehouse.store import on_days, sql_text

STAGE = "drift-window"

_DAYS_AT_ONCE = 31
_DAYS_LISTED = 14
_CLASSES_LISTED = 20


@dataclass
class _Plan:
    due: dict[str, dict[date, str]] = field(default_factory=lambda: defaultdict(dict))
    """For each model, the days to judge and their inputs."""
    judged: dict[date, str] = field(default_factory=dict)
    """The model of each day in range that has, or is about to have, a current verdict."""
    not_ready: list[date] = field(default_factory=list)


def run(context: Context, days: DayRange, fail_on: State | None = None) -> Outcome:
    """`fail_on` applies to the named days, or with none named to the newest day."""
    context.registry.require_serving()
    plan = _plan(context, days)
    if days.redo and not plan.judged:
        context.flow_days(days)
        raise MissingInputError(
            f"Cannot judge drift {days}: those flows or their labels have not been scored and "
            "counted yet. Run `flowdrift infer` for the same days, then run this again."
        )
    for model_id, inputs in plan.due.items():
        due = list(inputs)
        for i in range(0, len(due), _DAYS_AT_ONCE):
            some = {day: inputs[day] for day in due[i : i + _DAYS_AT_ONCE]}
            _judge(context, context.registry.models[model_id], some)
    return _outcome(context, plan, days, fail_on)


def due_days(context: Context, days: DayRange) -> list[date]:
    return sorted(day for inputs in _plan(context, days).due.values() for day in inputs)


def _plan(context: Context, days: DayRange) -> _Plan:
    """A verdict builds on the model's earlier ones, so a day's inputs include the day before's."""
    ledger, warehouse, plan = context.ledger, context.warehouse, _Plan()
    with_flows, with_counts = warehouse.rows_by_day(FLOWS), warehouse.rows_by_day(EVIDENCE_COUNTS)
    ever_counted = {run["day"] for run in ledger.runs if run["stage"] == infer_state.COUNT}
    settings = context.settings.drift.model_dump()
    before: dict[str, str] = {}
    for day in sorted(ever_counted | set(with_flows)):
        count, verdict = ledger.latest(infer_state.COUNT, day), ledger.latest(STAGE, day)
        model_id = infer_state.recorded(context, infer_state.COUNT, day).get("model_id")
        rescoring = day in with_flows and not infer_state.is_scored(context, day)
        if count is None or model_id is None or rescoring:
            plan.not_ready += [day] if day in days else []
            continue
        reference = ledger.latest(infer_state.reference_stage(model_id))
        inputs = "counts@" + infer_state.fingerprint(
            count["inputs"], reference and reference["inputs"], settings, before.get(model_id)
        )
        nothing_scorable = infer_state.recorded(context, infer_state.SCORE, day).get("scored") == 0
        if day in days and (day in with_counts or nothing_scorable):
            plan.judged[day] = model_id
            if days.redo or not ledger.is_current(STAGE, day, inputs):
                plan.due[model_id][day] = before[model_id] = inputs
                continue
        if verdict and verdict["outcome"] == "done":
            before[model_id] = verdict["inputs"]
    return plan


def _judge(context: Context, model: ModelRecord, inputs: dict[date, str]) -> None:
    days = list(inputs)
    with context.ledger.attempt(STAGE, inputs, [DRIFT_WINDOWS]) as attempt:
        judge = _load_judge(context, model, days)
        rows = []
        for day in days:
            rows += (verdicts := judge.judge(day))
            attempt.counts[day] = {"model_id": model.model_id} | _tally_states(verdicts)
        own = f"{on_days(days)} AND model_id = {sql_text(model.model_id)}"
        context.warehouse.replace(DRIFT_WINDOWS, rows, own)


def _load_judge(context: Context, model: ModelRecord, days: list[date]) -> Judge:
    warehouse, settings = context.warehouse, context.settings.drift
    own = pc.field("model_id") == model.model_id
    recent = {day - timedelta(days=n) for day in days for n in range(settings.max_window_days)}
    needed = recent | set(settling_days(model.last_day, settings))
    runs = (run for run in context.ledger.runs if run["stage"] == STAGE and run["day"] < days[0])
    earlier = sorted({run["day"] for run in runs})
    by_paper = settings.rule == "paper"  # its windows chain from the model's first day

    verdicts: dict[date, list[VerdictRow]] = defaultdict(list)
    known_days = None if by_paper else needed | set(earlier[-DAYS_REMEMBERED:])
    columns = ("day", "label", "window_end", "state", "since", "faulty_sensors")
    stored = warehouse.read(DRIFT_WINDOWS, columns, days=known_days, where=own)
    for row in stored.sort_by("window_end").to_pylist():
        verdicts[row["day"]].append(row)
    learned = infer_state.reference_days(context, model)
    counter_rows = _counter_rows(context, {*days, *learned})
    return Judge(
        model_id=model.model_id,
        classes=model.classes,
        last_learned_day=model.last_day,
        settings=settings,
        time_zone=warehouse.time_zone,
        held_out=Evidence(warehouse.read(REFERENCE_COUNTS, where=own)),
        evidence=Evidence(warehouse.read(EVIDENCE_COUNTS, days=needed, where=own)),
        confidence=warehouse.read(CONFIDENCE_COUNTS, days=None if by_paper else days, where=own),
        counters={day: _by_sensor(counter_rows, [day]) for day in days},
        usual_counters=_by_sensor(counter_rows, learned),
        history=History({day: rows for day, rows in verdicts.items() if day not in days}),
    )


def _counter_rows(context: Context, days: Collection[date]) -> list[VerdictRow]:
    quality = context.warehouse.read(CAPTURE_QUALITY, days=days)
    # Both tables have these two, and those of sensor_counts cover imported flows as well.
    quality = quality.drop_columns(["flows", "no_start_flows"])
    return context.warehouse.read(SENSOR_COUNTS, days=days).to_pylist() + quality.to_pylist()


def _by_sensor(rows: list[VerdictRow], days: Collection[date]) -> dict[str, Counters]:
    rows = [row for row in rows if row["day"] in days]
    sensors = {row["sensor"] for row in rows}
    return {sensor: add_up(row for row in rows if row["sensor"] == sensor) for sensor in sensors}


def _tally_states(verdicts: list[VerdictRow]) -> VerdictRow:
    states = [row["state"] for row in verdicts if row["label"] is not None]
    whole_model = next(row["state"] for row in verdicts if row["label"] is None)
    listed = (State.SEVERE, State.MILD, State.STABLE, State.TOO_FEW_FLOWS)
    return {"whole_model": str(whole_model)} | {str(s): states.count(s) for s in listed}


def _outcome(context: Context, plan: _Plan, days: DayRange, fail_on: State | None) -> Outcome:
    done = sorted(day for inputs in plan.due.values() for day in inputs)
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

    summaries = {day: infer_state.recorded(context, STAGE, day) for day in plan.judged}
    newest = max(plan.judged)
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
