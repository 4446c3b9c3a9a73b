"""`train`: a model from scratch, on all labels."""

from datetime import date
from functools import partial

from flowdrift.errors import MissingInputError
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.learn.inputs import digest, revisions
from flowdrift.stages.outcome import Outcome
from flowdrift.tables.history import MODELS
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import FLOWS

STAGE = "train"
_REMEDY = "Add name rules and run `flowdrift label`, or give labels with `flowdrift label --file`."


def run(context: Context, days: DayRange) -> Outcome:
    labelled_days = days.among(context.warehouse.rows_by_day(LABELS), "labels", _REMEDY)
    if not labelled_days:
        raise MissingInputError(f"There are no labels to train on. {_REMEDY}")
    settings = context.settings
    inputs = digest(revisions(context, labelled_days, FLOWS, LABELS), settings.train, settings.gate)
    if context.ledger.is_current(STAGE, None, inputs):
        return Outcome(["A model was already trained on these labels and settings."], idle=True)
    return _train(context, labelled_days, inputs)


def _train(context: Context, days: list[date], inputs: str) -> Outcome:
    from flowdrift.model.model import Model
    from flowdrift.policy.learning.material import Material
    from flowdrift.stages.learn import candidates
    from flowdrift.stages.learn.material import draw_labels
    from flowdrift.training import evolution, launch

    settings, serving = context.settings, context.registry.serving()
    launch.check(settings.train)
    rival = Model.from_bytes(context.registry.weights(serving)) if serving else None
    fresh_days = tuple(day for day in days if serving and day > serving.last_day)
    labelled, held_out = draw_labels(
        context, days, settings.train.max_samples, fresh_days=fresh_days
    )
    material = Material(labelled=labelled, held_out=held_out, fresh_days=fresh_days)
    evolution.require_classes(material, settings)

    with context.ledger.attempt(STAGE, {None: inputs}, changes=[MODELS]) as attempt:
        fit = partial(candidates.fit_from_table, context)
        candidate = evolution.train(material, rival, settings, fit)
        outcome = candidates.record(context, candidate, (days[0], days[-1]), parent=None)
        attempt.counts[None].update(outcome.facts)
    return outcome
