"""Which sensors have delivered which days, from small tables and Delta's log. No Spark."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from flowdrift.policy.calendar import newest_delivered_day
from flowdrift.tables.drift import SENSOR_COUNTS
from flowdrift.tables.traffic import CAPTURE_QUALITY, FLOWS
from flowdrift.warehouse.store import Warehouse

_DAWN = time(6)


@dataclass(frozen=True)
class Deliveries:
    flows: dict[date, int]
    sensors: dict[date, set[str]]
    """Imported days join these once they are scored."""

    @classmethod
    def read(cls, warehouse: Warehouse) -> "Deliveries":
        by_day: dict[date, dict[str, int]] = defaultdict(dict)
        for table in (CAPTURE_QUALITY, SENSOR_COUNTS):
            for row in warehouse.read(table, ["day", "sensor", "flows"]).to_pylist():
                by_day[row["day"]][row["sensor"]] = row["flows"]
        counted = {day: sum(flows.values()) for day, flows in by_day.items()}
        sensors = {day: set(flows) for day, flows in by_day.items()}
        return cls(counted | warehouse.rows_by_day(FLOWS), sensors)

    @property
    def newest_day(self) -> date | None:
        return newest_delivered_day(self.flows, self.sensors)

    def silent_since(self, until: date) -> dict[str, date]:
        """The last day of each sensor that has delivered nothing since, though others have."""
        newest = min(self.newest_day or date.min, until)
        known = sorted(day for day in self.sensors if day <= (self.newest_day or date.min))
        last = {sensor: day for day in known for sensor in self.sensors[day]}
        due = min(known[-1], newest) if known else date.min
        return {sensor: day for sensor, day in sorted(last.items()) if day < due}

    def barely_begun(self, warehouse: Warehouse) -> date | None:
        """The day after the newest, if all there is of it is the tail of the last capture."""
        if self.newest_day is None:
            return None
        day = self.newest_day + timedelta(days=1)
        if day not in self.flows or day + timedelta(days=1) in self.flows:
            return None
        dawn = datetime.combine(day, _DAWN, ZoneInfo(warehouse.time_zone))
        files = warehouse.files(FLOWS, "partition.day", "max.start_time")
        is_early = all(last and last < dawn for own, last in files if own == day)
        return day if is_early else None
