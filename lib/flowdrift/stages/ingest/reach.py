"""Which stored flows new packets may belong to, and which files hold them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.capture.files import to_microseconds, to_time
from flowdrift.capture.pieces import Span, widened
from flowdrift.files.location import Location
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.store import Warehouse

STATISTICS_ROUNDING = timedelta(milliseconds=1)
_LONGEST_FLOW = timedelta(hours=24)


@dataclass(frozen=True)
class StoredFile:
    path: str
    """As the Delta log has it."""
    location: Location
    day: date
    rows: int
    first: datetime
    last: datetime
    """No packet of its flows lies outside these times."""

    def meets(self, spans: Iterable[Span]) -> bool:
        start, end = to_microseconds(self.first), to_microseconds(self.last)
        return any(start <= last and first <= end for first, last in spans)


def stored_files(warehouse: Warehouse, days: Collection[date] | None = None) -> list[StoredFile]:
    listed = pa.table(warehouse.delta(FLOWS).get_add_actions(flatten=True))
    if listed.num_rows and days is not None:
        listed = listed.filter(pc.is_in(listed["partition.day"], pa.array(days, pa.date32())))
    files = []
    for file in listed.to_pylist():
        day, location = file["partition.day"], warehouse.location_of(FLOWS) / unquote(file["path"])
        midnight = datetime.combine(day, time(), UTC)
        first = file.get("min.start_time") or midnight - 2 * _LONGEST_FLOW
        last = (file.get("max.end_time") or midnight + 3 * _LONGEST_FLOW) + STATISTICS_ROUNDING
        files.append(StoredFile(file["path"], location, day, file["num_records"], first, last))
    return files


@dataclass(frozen=True)
class Reach:
    """For each sensor, the times at which an open flow could be joined by new packets."""

    spans: dict[str, list[Span]]

    @classmethod
    def around(cls, spans: Mapping[str, list[Span]], idle_us: int) -> "Reach":
        return cls({sensor: widened(own, idle_us) for sensor, own in spans.items() if own})

    def files(self, warehouse: Warehouse) -> list[StoredFile]:
        """The files of `flows` that the log's statistics do not rule out."""
        spans = widened((span for own in self.spans.values() for span in own), 0)
        times = [(to_time(first), to_time(last)) for first, last in spans]
        days = {
            day
            for first, last in times
            for day in _days_near(first - _LONGEST_FLOW, last + _LONGEST_FLOW)
        }
        return [file for file in stored_files(warehouse, days) if file.meets(spans)]

    def holds(self, flows: pa.RecordBatch) -> np.ndarray:
        start, end = (
            flows[name].cast(pa.int64()).fill_null(-1).to_numpy()
            for name in ("start_time", "end_time")
        )
        is_held = np.zeros(flows.num_rows, bool)
        for sensor, spans in self.spans.items():
            firsts, lasts = np.array(spans).T
            overlaps = np.searchsorted(lasts, start) < np.searchsorted(firsts, end, "right")
            is_held |= overlaps & np.asarray(pc.equal(flows["sensor"], sensor))
        return is_held & np.asarray(flows["meter_state"].is_valid())


def _days_near(first: datetime, last: datetime) -> list[date]:
    """The dates that these times have in any time zone."""
    return [first.date() + timedelta(n) for n in range(-1, (last.date() - first.date()).days + 2)]
