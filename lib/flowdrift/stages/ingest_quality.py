"""Keeps `capture_quality` in step with `flows` and `captures`."""

from collections.abc import Collection
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from flowdrift.stages.context import Context
from flowdrift.tables.traffic import CAPTURE_QUALITY, CAPTURES, FLOWS
from flowdrift.warehouse.store import on_days

_COUNTS = ["packets", "packets_in_flows", "skipped_later_fragment"]


def flow_quality(flows: DataFrame) -> DataFrame:
    is_metered = F.col("truncated_packets").isNotNull()
    has_payload = F.size("sizes") > 0
    is_one_way = (F.col("client_packets") == 0) | (F.col("server_packets") == 0)
    return (
        flows.where(is_metered)
        .groupBy("sensor", "day")
        .agg(
            F.count("*").alias("flows"),
            F.count_if(has_payload).alias("payload_flows"),
            F.count_if(has_payload & is_one_way).alias("one_direction_flows"),
            F.count_if(has_payload & ~F.col("saw_start")).alias("no_start_flows"),
            F.count_if(F.col("lost_segments") > 0).alias("lossy_flows"),
            F.count_if(F.col("packets") == 1).alias("one_packet_flows"),
            F.sum("packets").alias("packets"),
            F.sum("truncated_packets").alias("truncated_packets"),
        )
    )


def update_quality(context: Context, days: Collection[date]) -> None:
    warehouse = context.warehouse
    rows = [row.asDict() for row in flow_quality(context.frames.read(FLOWS, days)).collect()]
    first, last = (
        pc.field(name).cast(pa.timestamp("us", warehouse.time_zone)).cast(pa.date32())
        for name in ("first_packet", "last_packet")
    )
    columns = ["sensor", "first_packet", "last_packet", *_COUNTS]
    captures = warehouse.read(CAPTURES, columns, where=(first <= max(days)) & (last >= min(days)))
    for row in rows:
        is_own = (
            (pc.field("sensor") == row["sensor"]) & (first <= row["day"]) & (last >= row["day"])
        )
        own = captures.filter(is_own)
        read, in_flows, fragments = (pc.sum(own[name], min_count=0).as_py() for name in _COUNTS)
        row |= {"packets_read": read, "packets_skipped": read - in_flows - fragments}
    warehouse.replace(CAPTURE_QUALITY, rows, on_days(days))
