"""Which days need their answers. No Spark."""

from datetime import date

from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.infer import state
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.staleness import Basis

STAGE = "infer answers"
BASIS = Basis(tables=(FLOWS, PREDICTIONS, LABELS), settings=("label.cover_names",))


def due_days(context: Context, days: DayRange) -> list[date]:
    """A day that was scored in warehouse format 1 keeps its answers until it is scored again."""
    staleness = context.staleness
    closed = {day for table in BASIS.tables for day in staleness.closed_days(table)}
    scored = (day for day in context.ledger.days(state.SCORE) if day in days and day not in closed)
    return [
        day
        for day in staleness.stale_days(STAGE, scored, BASIS)
        if state.is_scored(context, day) and not staleness.is_of_format_1(state.SCORE, day)
    ]
