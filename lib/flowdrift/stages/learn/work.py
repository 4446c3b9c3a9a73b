"""Draw the flows, train a candidate and record it: the part that needs Spark and torch."""

from datetime import date
from functools import partial

from flowdrift.model.model import Model
from flowdrift.policy.drift.state import OpenDrift
from flowdrift.policy.learning.material import Material
from flowdrift.policy.learning.repair import mark_past_repair
from flowdrift.stages.context import Context
from flowdrift.stages.learn import candidates, inputs
from flowdrift.stages.learn.material import Draws
from flowdrift.stages.learn.plan import EvolutionDays
from flowdrift.stages.outcome import Outcome
from flowdrift.tables.history import MODELS
from flowdrift.training import evolution, launch
from flowdrift.warehouse.drift import read_open_drift
from flowdrift.warehouse.registry import ModelRecord
from flowdrift.warehouse.staleness import Basis


def train(
    context: Context,
    stage: str,
    basis: Basis,
    labelled_days: list[date],
    partly_labelled: list[date],
) -> Outcome:
    settings, serving = context.settings, context.registry.serving()
    launch.check(settings.train)
    rival = Model.from_bytes(context.registry.weights(serving)) if serving else None
    fresh_days = tuple(day for day in labelled_days if serving and day > serving.last_day)
    draws = Draws(context, {})
    labelled, held_out = draws.labels(labelled_days, settings.train.max_samples, fresh_days)
    evolution.require_classes(labelled, settings)
    recent = draws.visits(partly_labelled, settings.evolve.max_silver, are_scored=False)
    material = Material(labelled=labelled, held_out=held_out, recent=recent, fresh_days=fresh_days)

    with context.staleness.attempt(stage, [None], basis, [MODELS]) as attempt:
        fit = partial(candidates.fit_from_table, context)
        candidate = evolution.train(material, rival, settings, fit)
        learned = (labelled_days[0], labelled_days[-1])
        outcome = candidates.record(context, candidate, learned, parent=None)
        attempt.counts[None].update(outcome.facts)
    return outcome


def evolve(
    context: Context, stage: str, basis: Basis, days: EvolutionDays, drift: OpenDrift
) -> Outcome:
    settings, serving = context.settings, context.registry.require_serving()
    launch.check(settings.train)
    parent = Model.from_bytes(context.registry.weights(serving))
    with context.staleness.attempt(stage, [None], basis, [MODELS]) as attempt:
        vanished = inputs.vanished(context, max(days.silver, default=date.min))
        material = _material(context, serving, days, drift, min(vanished.values(), default=None))
        fit = partial(candidates.fit_from_table, context)
        if candidate := evolution.evolve(material, parent, settings, fit):
            before = read_open_drift(context.warehouse, serving.parent_id or "").severe_classes
            mark_past_repair(
                candidate.decision, drift.severe_classes, before, settings.gate, vanished
            )
            learned = days.fresh or (serving.first_day, serving.last_day)
            outcome = candidates.record(context, candidate, (learned[0], learned[-1]), serving)
        else:
            candidates.clean_up(context)
            outcome = _no_evidence(sorted({*drift.severe_classes, *vanished}))
        if vanished:
            outcome.lines.append(
                f"{', '.join(vanished)} vanished while as much strange traffic appeared. That may "
                "be an update, so no flow since then is learned as unknown."
            )
        attempt.counts[None].update(outcome.facts)
    return outcome


def _material(
    context: Context,
    serving: ModelRecord,
    days: EvolutionDays,
    drift: OpenDrift,
    vanished_on: date | None,
) -> Material:
    settings, draws = context.settings.evolve, Draws(context, drift.fault_days)
    inherited = draws.inherited(serving, days.labelled, inputs.corrected_classes(context, serving))
    labelled, held_out = draws.labels(days.labelled, settings.max_labelled, days.fresh, inherited)
    return Material(
        labelled=labelled,
        held_out=held_out,
        recent=draws.visits([*days.learned, *days.silver], settings.max_silver, are_scored=True),
        fresh_days=days.fresh,
        learned_days=tuple(days.learned),
        vanished_on=vanished_on,
        has_new_labels=bool(days.relabelled),
    )


def _no_evidence(needy: list[str]) -> Outcome:
    lines = [
        "No candidate was trained: there are no new labels, and the flows' clients and servers "
        "say nothing of their class. Add name rules, or answer `flowdrift label --queue 1000`."
    ]
    if needy:
        lines.append(f"Past repair without fresh labels: {', '.join(needy)}.")
    return Outcome(lines, facts={"promoted": False, "needs_labels": needy})
