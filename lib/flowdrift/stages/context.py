"""What every stage is handed. Costly parts start on first use, so an idle run stays quick."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from typing import TYPE_CHECKING

from flowdrift.errors import MissingInputError
from flowdrift.policy.calendar import last_closed_day, latest_possible_day
from flowdrift.settings import Settings
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.deliveries import Deliveries
from flowdrift.warehouse.key import pseudonym_key
from flowdrift.warehouse.ledger import Ledger
from flowdrift.warehouse.registry import Registry
from flowdrift.warehouse.spark import start_session
from flowdrift.warehouse.staleness import Staleness
from flowdrift.warehouse.store import Warehouse

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from flowdrift.warehouse.frames import Frames


@dataclass(frozen=True)
class DayRange:
    """The days that a stage may work on. Both ends are inclusive, and None is open.

    No range holds a day that has yet to come.
    """

    first: date | None = None
    last: date | None = None
    redo: bool = False
    """The user named these days, so do them even if they are current."""
    skipped: frozenset[date] = frozenset()

    def __contains__(self, day: date) -> bool:
        last = min(self.last or date.max, latest_possible_day())
        return (self.first or date.min) <= day <= last and day not in self.skipped

    def __str__(self) -> str:
        if self.first and self.first == self.last:
            return f"on {self.first}"
        ends = [f"{word} {day}" for word, day in (("from", self.first), ("to", self.last)) if day]
        return " ".join(ends) or "on any day"

    def among(self, available: Iterable[date], what: str, remedy: str) -> list[date]:
        """The available days in range. Naming days that hold no `what` is an error."""
        days = sorted(day for day in available if day in self)
        if self.redo and not days:
            raise MissingInputError(f"There are no {what} {self}. {remedy}")
        return days


@dataclass
class Context:
    settings: Settings
    warehouse: Warehouse

    def flow_days(self, days: DayRange) -> list[date]:
        """The days in range that have flows, and that retention has not closed."""
        remedy = "Run `flowdrift ingest` or `flowdrift import` first, or name another day."
        present = self.warehouse.rows_by_day(FLOWS).keys() - self.staleness.closed_days()
        return days.among(present, "flows", remedy)

    def finished_days(self, now: datetime, deliveries: Deliveries) -> DayRange:
        """The days that a night scores: over by the clock, and not just begun in the feed."""
        lateness = self.settings.nightly.lateness_hours
        begun = deliveries.barely_begun(self.warehouse)
        last = last_closed_day(now, self.warehouse.time_zone, lateness)
        return DayRange(last=last, skipped=frozenset([begun] if begun else []))

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.warehouse)

    @cached_property
    def staleness(self) -> Staleness:
        return Staleness(self.ledger, self.settings)

    @cached_property
    def registry(self) -> Registry:
        return Registry(self.warehouse)

    @cached_property
    def pseudonym_key(self) -> bytes:
        return pseudonym_key(self.warehouse.location, self.settings.key_file)

    @cached_property
    def spark(self) -> "SparkSession":
        return start_session(self.settings.spark, self.warehouse.location)

    @cached_property
    def frames(self) -> "Frames":
        from flowdrift.warehouse.frames import Frames

        return Frames(self.spark, self.warehouse)
