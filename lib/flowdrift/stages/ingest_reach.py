"""Which days new packets fall on, and which stored flows they may belong to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from zoneinfo import ZoneInfo

import pyarrow.compute as pc

from flowdrift.capture.files import to_time
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.store import Warehouse

Span = tuple[int, int]

_LONGEST_FLOW = timedelta(hours=24)
_STATISTICS_ROUNDING_US = 1_000


@dataclass(frozen=True)
class Reach:
    """Stored flows of this sensor and day that are open at some time in the span."""

    sensor: str
    day: date
    span: Span


def days_between(first_us: int, last_us: int, time_zone: str, back: timedelta) -> list[date]:
    zone = ZoneInfo(time_zone)
    first = (to_time(first_us) - back).astimezone(zone).date()
    last = to_time(last_us).astimezone(zone).date()
    return [first + timedelta(days) for days in range((last - first).days + 1)]


def packet_days(spans: Mapping[str, list[Span]], time_zone: str) -> set[date]:
    own = {span for sensor_spans in spans.values() for span in sensor_spans}
    return {day for span in own for day in days_between(*span, time_zone, timedelta(0))}


def find_reaches(
    warehouse: Warehouse, spans: Mapping[str, list[Span]], idle_us: int
) -> list[Reach]:
    """Only those that hold a flow. Partitions and file statistics spare nearly all reading."""
    stored_days = warehouse.rows_by_day(FLOWS)
    reaches = [
        Reach(sensor, day, span)
        for sensor, own in spans.items()
        for span in _widened(own, idle_us + _STATISTICS_ROUNDING_US)
        for day in days_between(*span, warehouse.time_zone, _LONGEST_FLOW)
        if day in stored_days
    ]
    if not reaches:
        return []
    flows = warehouse.dataset(FLOWS, {reach.day for reach in reaches})

    def holds_a_flow(reach: Reach) -> bool:
        is_reached = (
            (pc.field("day") == reach.day)
            & (pc.field("sensor") == reach.sensor)
            & (pc.field("end_time") >= to_time(reach.span[0]))
            & (pc.field("start_time") <= to_time(reach.span[1]))
            & pc.field("truncated_packets").is_valid()
        )
        return flows.head(1, ["day"], is_reached).num_rows > 0

    return list(filter(holds_a_flow, reaches))


def _widened(spans: Iterable[Span], margin: int) -> list[Span]:
    """Each span with a margin on both sides, and those that then meet made one."""
    merged: list[Span] = []
    for first, last in sorted(spans):
        if merged and first - margin <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], last + margin))
        else:
            merged.append((first - margin, last + margin))
    return merged
