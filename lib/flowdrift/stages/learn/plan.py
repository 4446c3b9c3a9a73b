"""The days that a training reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

from flowdrift.stages.context import Context, DayRange
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.drift import SENSOR_COUNTS
from flowdrift.tables.labels import LABELS
from flowdrift.warehouse.registry import ModelRecord

Faults = Mapping[date, tuple[str, ...]]
"""For each day, the sensors whose flows teach nothing."""


@dataclass(frozen=True)
class EvolutionDays:
    silver: list[date]
    """Scored days that give silver samples."""
    learned: list[date]
    """Days before those, from which the background is learned again so that it does not fade."""
    labelled: list[date]
    """Days whose labels are read."""
    fresh: tuple[date, ...]
    """The silver and labelled days that are newer than the serving model."""
    relabelled: list[date]
    """Labelled days that the serving model has not seen as they now are."""


def choose_days(
    context: Context, days: DayRange, serving: ModelRecord, faults: Faults
) -> EvolutionDays:
    settings, warehouse = context.settings.evolve, context.warehouse
    counted = warehouse.read(SENSOR_COUNTS, ["day", "sensor"], days=faults).to_pylist()
    lost = faults.keys() - {
        row["day"] for row in counted if row["sensor"] not in faults[row["day"]]
    }
    closed = context.staleness.closed_days()
    predictions, labels = warehouse.rows_by_day(PREDICTIONS), warehouse.rows_by_day(LABELS)

    scored = [day for day in predictions if day in days and day not in lost | closed]
    silver = [day for day in scored if day > serving.last_day]
    if not silver and serving.parent_id:
        # New labels alone: weigh the parent's silver days again, or their lesson would fade.
        silver = [day for day in scored if day >= serving.first_day]
    silver = silver[-settings.max_days :]
    partly_labelled = (
        day for day in scored[-settings.max_days :] if 0 < labels.get(day, 0) < predictions[day]
    )

    def changed_in(day: date) -> int:
        return context.ledger.changed_in(day, LABELS)

    so_far = DayRange(last=days.last, skipped=days.skipped | lost | closed)
    labelled = sorted((day for day in labels if day in so_far), key=lambda d: (changed_in(d), d))
    labelled = sorted(labelled[-settings.label_days :])
    trained = context.staleness.trained_in(serving.model_id)
    return EvolutionDays(
        silver=silver,
        learned=[day for day in partly_labelled if day not in silver],
        labelled=labelled,
        fresh=tuple(sorted(day for day in {*silver, *labelled} if day > serving.last_day)),
        relabelled=[day for day in labelled if day > serving.last_day or changed_in(day) > trained],
    )
