"""`status`: the state of things in one screen."""

from dataclasses import asdict
from datetime import date, datetime

from flowdrift.errors import ExitStatus
from flowdrift.reporting import accuracy
from flowdrift.reporting.health import Health
from flowdrift.stages.context import Context
from flowdrift.stages.operate.health import examine
from flowdrift.stages.outcome import Outcome, counted

_ROWS_SHOWN = 5


def run(context: Context, now: datetime | None = None) -> Outcome:
    health = examine(context, now)
    drifted = health.drift.classes if health.drift else ()
    lines = {
        "Model": _model(health),
        "Last night": _last_night(health),
        "Flows": _flows(health),
        "Stale days": "; ".join(f"{s} {_span(days)}" for s, days in health.stale_days.items()),
        "Captures": health.damaged_captures
        and f"{len(health.damaged_captures):,} damaged or refused",
        "Drift": _drift(health),
    }
    if health.answered_day and (told := accuracy.sentence(context.warehouse, health.answered_day)):
        lines["Answers"] = told
    if health.past_repair:
        lines["Needs labels"] = ", ".join(health.past_repair) + "; see `flowdrift label --queue`"
    if health.waiting:
        lines["Waiting"] = f"{health.waiting.model_id} passed the gate; run `flowdrift promote`"
    if health.running:
        lines["Running"] = health.running
    defaults = {"Stale days": "none", "Captures": "none damaged"}
    shown = [(name, text or defaults[name]) for name, text in lines.items()]
    shown += [("Failed", f"{run.stage}: {run.message}") for run in health.failed_runs]
    shown += [("Attention", trouble.text) for trouble in health.troubles()]
    return Outcome(
        [f"{name + ':':<14}{text}" for name, text in shown],
        tables={
            "open_drift": [
                {"label": v.label, "state": v.state, "since": v.since}
                for v in drifted[:_ROWS_SHOWN]
            ],
            "damaged_captures": [
                {name: value for name, value in row.items() if name != "last_packet"}
                for row in health.damaged_captures[:_ROWS_SHOWN]
            ],
        },
        facts={
            "serving": health.serving and health.serving.model_id,
            "waiting": health.waiting and health.waiting.model_id,
            "last_night": health.night_state,
            "last_success": health.last_success,
            "night_missed": health.night_missed,
            "newest_day": health.newest_day,
            "days_behind": health.days_behind,
            "silent_sensors": health.silent_sensors,
            "future_days": health.future_days,
            "damaged_files": [str(file.location) for file in health.damaged_files],
            "weights_problem": health.weights_problem,
            "stale_days": health.stale_days,
            "damaged": len(health.damaged_captures),
            "drifted": [asdict(verdict) for verdict in drifted],
            "past_repair": health.past_repair,
        },
        exit_status=ExitStatus.FAILED if health.is_failing else ExitStatus.DONE,
    )


def _model(health: Health) -> str:
    model, change = health.serving, health.last_change
    if model is None or change is None:
        return "none yet; label some flows, then run `flowdrift train`"
    classes = counted(len(model.classes), "class", "classes")
    return f"{model.model_id} ({change.kind}), {classes}, learned up to {model.last_day}"


def _last_night(health: Health) -> str:
    run, state = health.last_night, health.night_state
    text = f"{state}, begun {run.started_at:%Y-%m-%d %H:%M} UTC" if run else "none has run"
    if run and run.message:
        text += f": {run.message}"
    if health.night_missed:
        success = health.last_success
        text += ". MISSED: none has finished" + (f" since {success:%Y-%m-%d}" if success else "")
    return text


def _flows(health: Health) -> str:
    if health.newest_day is None:
        return "none yet"
    behind = health.days_behind
    gap = f"; none on the {counted(behind, 'finished day')} since" if behind > 0 else ""
    return f"up to {health.newest_day}{gap}"


def _span(days: list[date]) -> str:
    return str(days[0]) if len(days) == 1 else f"{len(days)} days, {days[0]} to {days[-1]}"


def _drift(health: Health) -> str:
    drift = health.drift
    if drift is None or drift.model is None:
        return "the serving model has not been judged yet"
    severe = len(drift.severe_classes)
    text = (
        f"on {drift.day} the whole model was {drift.model.state}; classes: {severe} severe, "
        f"{len(drift.classes) - severe} mild"
    )
    if drift.day and drift.fault_today:
        text += f"; capture fault at {', '.join(drift.fault_days[drift.day])}"
    return text
