"""`train`: a model from scratch, on all labels and the unlabelled flows around the newest."""

from flowdrift.errors import MissingInputError
from flowdrift.stages.around_damage import around_damage
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.outcome import Outcome
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.staleness import Basis

STAGE = "train"
_REMEDY = "Add name rules and run `flowdrift label`, or give labels with `flowdrift label --file`."


def run(context: Context, days: DayRange) -> Outcome:
    return around_damage(context, _train, days)


def _train(context: Context, days: DayRange) -> Outcome:
    labels, flows = (context.warehouse.rows_by_day(table) for table in (LABELS, FLOWS))
    labelled_days = days.among(labels, "labels", _REMEDY)
    if not labelled_days:
        raise MissingInputError(f"There are no labels to train on. {_REMEDY}")
    basis = Basis(tables=(FLOWS, LABELS), days=labelled_days, settings=("train", "gate"))
    if context.staleness.is_current(STAGE, None, basis):
        return Outcome(["A model was already trained on these labels and settings."], idle=True)

    from flowdrift.stages.learn import work

    settings = context.settings
    partly = [day for day in labelled_days if labels[day] < flows.get(day, 0)]
    newest = partly[-settings.evolve.max_days :] if settings.train.learn_background else []
    return work.train(context, STAGE, basis, labelled_days, newest)
