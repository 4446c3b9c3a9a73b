"""`evolve`: if there is something to learn, fine-tune the model and put the result to the gate."""

from functools import partial

from flowdrift.errors import MissingInputError
from flowdrift.policy.drift.state import OpenDrift, State
from flowdrift.stages.around_damage import around_damage
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.learn import inputs
from flowdrift.stages.learn.plan import EvolutionDays, choose_days
from flowdrift.stages.outcome import Outcome
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.drift import read_open_drift
from flowdrift.warehouse.registry import ModelRecord
from flowdrift.warehouse.staleness import Basis

STAGE = "evolve"


def run(context: Context, days: DayRange, *, force: bool = False) -> Outcome:
    return around_damage(context, partial(_evolve_if_due, force=force), days)


def _evolve_if_due(context: Context, days: DayRange, force: bool) -> Outcome:
    serving = context.registry.require_serving()
    drift = read_open_drift(context.warehouse, serving.model_id)
    chosen = choose_days(context, days, serving, drift.fault_days)
    if not (chosen.fresh or chosen.relabelled):
        return _nothing_new(context, days, serving, drift, force)
    basis = Basis(
        tables=(FLOWS, LABELS),
        days={*chosen.silver, *chosen.labelled},
        settings=("train", "evolve", "gate"),
        facts={"serving": serving.model_id},
    )
    if context.staleness.was_ever_done(STAGE, basis):
        return _idle("These days and labels were tried already; `flowdrift models` has the result.")
    cause = "It was run with --force." if force else _cause(context, serving, chosen, drift)
    if not cause:
        return _idle(_why_not(serving, drift))

    outcome = _evolve(context, basis, chosen, drift)
    outcome.lines.append(cause)
    left_out = [
        f"{', '.join(sensors)} on {day}"
        for day, sensors in drift.fault_days.items()
        if day > serving.last_day and day in days
    ]
    if left_out:
        outcome.lines.append(f"Left out for a capture fault: {'; '.join(left_out)}.")
    return outcome


def _evolve(context: Context, basis: Basis, days: EvolutionDays, drift: OpenDrift) -> Outcome:
    from flowdrift.stages.learn import work

    return work.evolve(context, STAGE, basis, days, drift)


def _cause(
    context: Context, serving: ModelRecord, days: EvolutionDays, drift: OpenDrift
) -> str | None:
    settings = context.settings.evolve
    if drift.model_drifted:
        return "The whole model had drifted."
    if drift.severe_classes and settings.when != "model":
        return f"Severely drifted: {', '.join(drift.severe_classes)}."
    if settings.when == "always":
        return 'evolve.when is "always".'
    if settings.max_labelled and days.relabelled:
        if corrected := inputs.corrected_classes(context, serving):
            return f"The rules were corrected for {', '.join(corrected)}."
        if new := inputs.missing_classes(context, days.relabelled, serving):
            return f"The labels hold new classes: {', '.join(new)}."
    return inputs.lessons(context, days.fresh, serving) if settings.when == "useful" else None


def _idle(line: str) -> Outcome:
    return Outcome([line], idle=True)


def _is_all_faulty(drift: OpenDrift) -> bool:
    return drift.model is not None and drift.model.state is State.CAPTURE_FAULT


def _why_not(serving: ModelRecord, drift: OpenDrift) -> str:
    if _is_all_faulty(drift):
        return f"{drift.day} has a capture fault at every sensor, so nothing is learned from it."
    if drift.day is None:
        return (
            f"Model {serving.model_id} has no drift verdict yet. Run `flowdrift infer` and "
            "`flowdrift drift-window`, or evolve with --force."
        )
    return f"Model {serving.model_id} has not drifted enough to evolve; --force does it anyway."


def _nothing_new(
    context: Context, days: DayRange, serving: ModelRecord, drift: OpenDrift, force: bool
) -> Outcome:
    scored = context.warehouse.rows_by_day(PREDICTIONS)
    days.among(scored, "scored flows", "Run `flowdrift infer` first.")
    later = [d for d in context.warehouse.rows_by_day(FLOWS) if d > serving.last_day and d in days]
    if force and later and not any(day in scored for day in later):
        raise MissingInputError(
            f"No day after {serving.last_day} is scored. Run `flowdrift infer`."
        )
    if _is_all_faulty(drift):
        return _idle(_why_not(serving, drift))
    return _idle(f"Model {serving.model_id} has learned from all scored days and labels.")
