"""Which stored flows new packets may belong to, and which files hold them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.capture.files import to_time
from flowdrift.files.location import Location
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.store import Warehouse

Span = tuple[int, int]

STATISTICS_ROUNDING = timedelta(milliseconds=1)
_LONGEST_FLOW = timedelta(hours=24)


@dataclass(frozen=True)
class StoredFile:
    path: str
    """As the Delta log has it."""
    location: Location
    day: date
    rows: int
    size: int


@dataclass(frozen=True)
class Reach:
    """For each sensor, the times at which an open flow could be joined by new packets."""

    spans: dict[str, list[Span]]

    @classmethod
    def around(cls, spans: Mapping[str, list[Span]], idle_us: int) -> "Reach":
        return cls({sensor: _widened(own, idle_us) for sensor, own in spans.items() if own})

    def files(self, warehouse: Warehouse) -> list[StoredFile]:
        """The files of `flows` that the log's statistics do not rule out."""
        spans = _widened((span for own in self.spans.values() for span in own), 0)
        times = [(to_time(first), to_time(last)) for first, last in spans]
        days = {day for first, last in times for day in _days_near(first - _LONGEST_FLOW, last)}
        listed = pa.table(warehouse.delta(FLOWS).get_add_actions(flatten=True))
        if not listed.num_rows:
            return []
        listed = listed.filter(pc.is_in(listed["partition.day"], pa.array(days, pa.date32())))
        files = []
        for file in listed.to_pylist():
            start, end = file.get("min.start_time"), file.get("max.end_time")
            if any(
                not (start and end) or (start <= last and first <= end + STATISTICS_ROUNDING)
                for first, last in times
            ):
                location = warehouse.location_of(FLOWS) / unquote(file["path"])
                facts = (file[name] for name in ("partition.day", "num_records", "size_bytes"))
                files.append(StoredFile(file["path"], location, *facts))
        return files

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


def _widened(spans: Iterable[Span], margin: int) -> list[Span]:
    """Each span with a margin on both sides, and those that then meet made one."""
    merged: list[Span] = []
    for first, last in sorted(spans):
        if merged and first - margin <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], last + margin))
        else:
            merged.append((first - margin, last + margin))
    return merged
