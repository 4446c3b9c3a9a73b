"""Keeps `capture_quality` in step with `flows` and `captures`, without reading `flows` again."""

from collections import Counter
from collections.abc import Collection
from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from flowdrift.policy.scorable import has_merged_segments
from flowdrift.tables.traffic import CAPTURE_QUALITY, CAPTURES
from flowdrift.warehouse.store import Warehouse, on_days

QualitySums = Counter[tuple[str, date, str]]
"""Sums by sensor, day and column of `capture_quality`."""

_HAS_PAYLOAD = pc.list_value_length(pc.field("sizes")) > 0
_IS_ONE_WAY = (pc.field("client_packets") == 0) | (pc.field("server_packets") == 0)
_FROM_FLOWS = {
    "flows": pc.scalar(1),
    "payload_flows": _HAS_PAYLOAD,
    "one_direction_flows": _HAS_PAYLOAD & _IS_ONE_WAY,
    "no_start_flows": _HAS_PAYLOAD & ~pc.field("saw_start"),
    "lossy_flows": pc.field("lost_segments") > 0,
    "one_packet_flows": pc.field("packets") == 1,
    "merged_flows": pc.field("is_merged"),
    "packets": pc.field("packets"),
    "truncated_packets": pc.field("truncated_packets"),
}
_PACKETS = ["packets", "packets_in_flows", "skipped_later_fragment"]


def tally(flows: pa.RecordBatch) -> QualitySums:
    keys = {name: pc.field(name) for name in ("sensor", "day")}
    terms = ds.dataset(flows.append_column("is_merged", has_merged_segments(flows))).to_table(
        keys | _FROM_FLOWS
    )
    sums = terms.group_by(list(keys)).aggregate([(name, "sum") for name in _FROM_FLOWS])
    return Counter(
        {
            (row["sensor"], row["day"], name): row[f"{name}_sum"]
            for row in sums.to_pylist()
            for name in _FROM_FLOWS
        }
    )


def quality_after(
    warehouse: Warehouse, change: QualitySums, days: Collection[date], recounted: Collection[date]
) -> list[dict]:
    """The rows for these days once `flows` has changed so. `store_quality` completes them."""
    sums = change.copy()
    for row in warehouse.read(CAPTURE_QUALITY, days=set(days) - set(recounted)).to_pylist():
        sums.update({(row["sensor"], row["day"], name): row[name] or 0 for name in _FROM_FLOWS})
    return [
        {"sensor": sensor, "day": day, "packets_read": 0, "packets_skipped": 0}
        | {name: max(0, sums[sensor, day, name]) for name in _FROM_FLOWS}
        for sensor, day, column in sorted(sums)
        if column == "flows" and sums[sensor, day, column] > 0 and day in days
    ]


def store_quality(warehouse: Warehouse, rows: list[dict[str, Any]], days: Collection[date]) -> None:
    first, last = (
        pc.field(name).cast(pa.timestamp("us", warehouse.time_zone)).cast(pa.date32())
        for name in ("first_packet", "last_packet")
    )
    columns = ["sensor", "first_packet", "last_packet", *_PACKETS]
    captures = warehouse.read(CAPTURES, columns, where=(first <= max(days)) & (last >= min(days)))
    for row in rows:
        reaches_day = (first <= row["day"]) & (last >= row["day"])
        own = captures.filter((pc.field("sensor") == row["sensor"]) & reaches_day)
        read, in_flows, fragments = (pc.sum(own[name], min_count=0).as_py() for name in _PACKETS)
        row |= {"packets_read": read, "packets_skipped": read - in_flows - fragments}
    warehouse.replace(CAPTURE_QUALITY, rows, on_days(days))
