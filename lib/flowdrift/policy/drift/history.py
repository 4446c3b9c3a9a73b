"""A model's earlier verdicts, which say since when a class has drifted and what to trust."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import pyarrow.compute as pc

from flowdrift.policy.drift.state import DRIFTED, State

VerdictRow = dict[str, Any]

DAYS_REMEMBERED = 7


@dataclass
class History:
    verdicts: dict[date, list[VerdictRow]] = field(default_factory=dict)
    """Rows of `drift_windows` by day."""
    faulty: dict[date, list[str]] = field(init=False)

    def __post_init__(self) -> None:
        self.faulty = {day: rows[0]["faulty_sensors"] for day, rows in self.verdicts.items()}

    def days_before(self, day: date) -> list[date]:
        """Newest first."""
        return sorted((earlier for earlier in self.verdicts if earlier < day), reverse=True)

    def drifted(self, day: date) -> list[str | None]:
        return [row["label"] for row in self.verdicts[day] if row["state"] in DRIFTED]

    def since(self, day: date, label: str | None, state: State) -> date | None:
        """A few days on which the class could not be judged do not end a run of drift."""
        if state not in DRIFTED:
            return None
        for earlier in self.days_before(day)[:DAYS_REMEMBERED]:
            for row in reversed(self.verdicts[earlier]):
                if row["label"] == label and row["state"] in (State.STABLE, *DRIFTED):
                    return row["since"] or day
        return day

    def sound(self, days: Sequence[date]) -> pc.Expression:
        """Keeps these days' counts, but for those of a sensor on a day when it was faulty."""
        keep = pc.field("day").isin(list(days))
        for day in days:
            if sensors := self.faulty.get(day):
                keep &= ~((pc.field("day") == day) & pc.field("sensor").isin(sensors))
        return keep
