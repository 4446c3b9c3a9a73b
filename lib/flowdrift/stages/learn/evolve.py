"""`evolve`: if the serving model has drifted, fine-tune it and put the result to the gate."""

from dataclasses import dataclass
from datetime import date
from functools import partial

from flowdrift.errors import MissingInputError
from flowdrift.policy.drift.state import OpenDrift
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.learn.inputs import (
    digest,
    label_revision,
    missing_classes,
    revisions,
    trained_in_run,
)
from flowdrift.stages.outcome import Outcome
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.history import MODELS
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.drift import read_open_drift
from flowdrift.warehouse.registry import ModelRecord

STAGE = "evolve"


@dataclass(frozen=True)
class _Days:
    silver: list[date]
    """Scored days that give silver samples."""
    labelled: list[date]
    """Days whose labels are read."""
    fresh: tuple[date, ...]
    """Those of both that are newer than the serving model."""
    relabelled: list[date]
    """Labelled days that the serving model has not seen as they now are."""


def run(context: Context, days: DayRange, *, force: bool = False) -> Outcome:
    settings, serving = context.settings, context.registry.require_serving()
    drift = read_open_drift(context.warehouse, serving.model_id)
    chosen = _choose_days(context, days, serving, drift)
    if not (chosen.fresh or chosen.relabelled):
        return _nothing_new(context, days, serving, drift, force)

    cause = _cause(context, drift, force)
    seen = revisions(context, chosen.silver, FLOWS) + revisions(
        context, chosen.labelled, FLOWS, LABELS
    )
    recipe = digest(settings.train, settings.evolve, settings.gate)
    inputs = f"serving={serving.model_id} days={seen} settings={recipe}"
    if any(
        (past["stage"], past["inputs"], past["outcome"]) == (STAGE, inputs, "done")
        for past in context.ledger.runs
    ):
        return _idle("These days and labels were tried already; `flowdrift models` has the result.")
    if not cause and settings.evolve.max_labelled and chosen.relabelled:
        new = missing_classes(context, chosen.relabelled, serving)
        cause = f"The labels hold new classes: {', '.join(new)}." if new else None
    if not cause:
        return _idle(_why_not(serving, drift))

    outcome = _evolve(context, serving, chosen, drift, inputs)
    outcome.lines.append(cause)
    if skipped := [str(day) for day in drift.fault_days if day > serving.last_day and day in days]:
        outcome.lines.append(f"Left out for a capture fault: {', '.join(skipped)}.")
    return outcome


def _choose_days(context: Context, days: DayRange, serving: ModelRecord, drift: OpenDrift) -> _Days:
    settings = context.settings.evolve
    scored = [
        d
        for d in context.warehouse.rows_by_day(PREDICTIONS)
        if d in days and d not in drift.fault_days
    ]
    silver = [day for day in scored if day > serving.last_day]
    if not silver and serving.parent_id:
        # New labels alone: weigh the parent's silver days again, or their lesson would fade.
        silver = [day for day in scored if day >= serving.first_day]
    silver = silver[-settings.max_days :]

    labelled = [
        day
        for day in context.warehouse.rows_by_day(LABELS)
        if day <= (days.last or date.max) and day not in drift.fault_days
    ]
    labelled.sort(key=lambda day: (label_revision(context, day), day))
    labelled = sorted(labelled[-settings.label_days :])
    trained = trained_in_run(context, serving)
    relabelled = [
        d for d in labelled if d > serving.last_day or label_revision(context, d) > trained
    ]
    fresh = sorted(day for day in {*silver, *labelled} if day > serving.last_day)
    return _Days(silver, labelled, tuple(fresh), relabelled)


def _cause(context: Context, drift: OpenDrift, force: bool) -> str | None:
    when = context.settings.evolve.when
    if force:
        return "It was run with --force."
    if drift.fault_today:
        return None
    if drift.model_drifted:
        return "The whole model had drifted."
    if drift.severe_classes and when != "model":
        return f"Severely drifted: {', '.join(drift.severe_classes)}."
    return 'evolve.when is "always".' if when == "always" else None


def _idle(line: str) -> Outcome:
    return Outcome([line], idle=True)


def _why_not(serving: ModelRecord, drift: OpenDrift) -> str:
    if drift.fault_today:
        return f"{drift.day} has a capture fault, so nothing is learned from it."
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
    if drift.fault_today:
        return _idle(_why_not(serving, drift))
    return _idle(f"Model {serving.model_id} has learned from all scored days and labels.")


def _evolve(
    context: Context, serving: ModelRecord, days: _Days, drift: OpenDrift, inputs: str
) -> Outcome:
    from flowdrift.model.model import Model
    from flowdrift.policy.learning.material import Material
    from flowdrift.policy.learning.repair import mark_past_repair
    from flowdrift.stages.learn import candidates
    from flowdrift.stages.learn.material import draw_labels, draw_recent, inherited_labels
    from flowdrift.training import evolution, launch

    settings = context.settings
    launch.check(settings.train)
    parent = Model.from_bytes(context.registry.weights(serving))
    with context.ledger.attempt(STAGE, {None: inputs}, changes=[MODELS]) as attempt:
        inherited = inherited_labels(context, serving, [*days.labelled, *drift.fault_days])
        labelled, held_out = draw_labels(
            context,
            days.labelled,
            settings.evolve.max_labelled,
            fresh_days=days.fresh,
            inherited=inherited,
        )
        material = Material(
            labelled=labelled,
            held_out=held_out,
            recent=draw_recent(context, days.silver, settings.evolve.max_silver),
            fresh_days=days.fresh,
            has_new_labels=bool(days.relabelled),
        )
        candidate = evolution.evolve(
            material, parent, settings, partial(candidates.fit_from_table, context)
        )
        if candidate is None:
            candidates.clean_up(context)
            outcome = _no_evidence(drift)
        else:
            before = read_open_drift(context.warehouse, serving.parent_id or "").severe_classes
            mark_past_repair(candidate.decision, drift.severe_classes, before, settings.gate)
            learned = days.fresh or (serving.first_day, serving.last_day)
            outcome = candidates.record(context, candidate, (learned[0], learned[-1]), serving)
        attempt.counts[None].update(outcome.facts)
    return outcome


def _no_evidence(drift: OpenDrift) -> Outcome:
    lines = [
        "No candidate was trained: there are no new labels, and the flows' clients and servers "
        "say nothing of their class. Add name rules, or answer `flowdrift label --queue 1000`."
    ]
    if drift.severe_classes:
        lines.append(f"Past repair without fresh labels: {', '.join(drift.severe_classes)}.")
    return Outcome(lines, facts={"promoted": False, "needs_labels": drift.severe_classes})
