"""Gives imported flows their ids, and finds those that the warehouse has already."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

_IDENTITY = ("sensor", "start_time", "client", "client_port", "server_ip", "server_port", "sizes")


def with_flow_ids(flows: DataFrame) -> DataFrame:
    """An id from the flow's content, which holds no raw address any more.

    Equal rows of one `file` are several flows, as coarse times and no ports make them look alike.
    """
    content = F.to_json(F.struct(*_IDENTITY[:1], F.unix_micros("start_time"), *_IDENTITY[2:]))
    digested = flows.withColumn("digest", F.sha2(content, 256).substr(1, 32))
    repeat = F.row_number().over(Window.partitionBy("file", "digest").orderBy("label", "gaps_ms"))
    suffix = F.when(repeat > 1, repeat.cast("string"))
    return digested.withColumn("flow_id", F.concat_ws("-", "digest", suffix)).drop("digest")


def _likeness() -> Column:
    return F.xxhash64("sensor", "start_time", "sizes")


def against_stored(incoming: DataFrame, stored: DataFrame) -> DataFrame:
    """One row for each incoming id, with `is_new`, and `clashes` if two flows have that id."""
    same_id = Window.partitionBy("flow_id")
    ordered = same_id.orderBy(F.col("label").asc_nulls_last(), "file")
    known = stored.select("flow_id", _likeness().alias("stored_likeness"))
    joined = incoming.withColumn("likeness", _likeness()).join(known, "flow_id", "left")

    def varies(name: str) -> Column:
        return F.coalesce(F.min(name).over(same_id) != F.max(name).over(same_id), F.lit(False))

    is_other_flow = F.coalesce(F.col("stored_likeness") != F.col("likeness"), F.lit(False))
    marked = joined.withColumns(
        {
            "is_new": F.col("stored_likeness").isNull(),
            "clashes": varies("likeness") | varies("label") | is_other_flow,
            "place": F.row_number().over(ordered),
        }
    )
    return marked.where(F.col("place") == 1).drop("place", "likeness", "stored_likeness")
