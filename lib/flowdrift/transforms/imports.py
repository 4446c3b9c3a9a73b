"""Gives imported flows their ids, and finds those that the warehouse has already."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

_IDENTITY = ("sensor", "start_time", "client", "client_port", "server_ip", "server_port", "sizes")
_DIGEST_LENGTH = 32
_MOST_BROADCAST_IDS = 500_000


def identified(incoming: DataFrame, stored: DataFrame) -> DataFrame:
    """One row for each incoming id, with `is_new`, and `clashes` if two flows have that id.

    Shuffling whole flows is costly, so only those are compared whose id comes up again.
    """
    made = F.col("flow_id").isNull()
    former = ["former_id"] if "former_id" in incoming.columns else []
    flows = incoming.withColumns(
        {"is_made": made, "flow_id": F.coalesce("flow_id", *former, _digest())}
    )
    flows = flows.withColumn("stem", _stem())
    stems = flows.groupBy("stem").agg((F.count("*") > 1).alias("repeats"))
    is_stored = stems.join(stored.select(_stem().alias("stem")), "stem", "left_semi")
    contested = stems.where("repeats").union(is_stored).select("stem").distinct().localCheckpoint()
    count = contested.count()
    alone = flows.withColumns({"is_new": F.lit(True), "clashes": F.lit(False)})
    if not count:
        return alone
    if count <= _MOST_BROADCAST_IDS:
        contested = F.broadcast(contested)
    compared = _against_stored(
        _with_repeats_numbered(flows.join(contested, "stem", "left_semi")),
        stored.join(contested, _stem() == F.col("stem"), "left_semi"),
    )
    return alone.join(contested, "stem", "left_anti").unionByName(compared.localCheckpoint())


def with_former_ids(incoming: DataFrame, stored: DataFrame) -> DataFrame:
    """With the `former_id` of flows that were stored when their ends were hidden otherwise.

    A made id depends on the pseudonyms, and those on the release, the settings and the map.
    """
    shape = F.xxhash64(_likeness(), "client_port", "server_port").alias("shape")
    new = incoming.where(F.col("flow_id").isNull()).select(
        shape, _digest().alias("made_id"), "client", "whole_address", "server_ip"
    )
    old = stored.where(F.col("flow_id").rlike(f"^[0-9a-f]{{{_DIGEST_LENGTH}}}$")).select(
        shape, "flow_id", F.col("client").alias("old_client"), F.col("server_ip").alias("old_ip")
    )
    is_same_client = F.col("old_client").eqNullSafe(F.col("client")) | (
        F.col("old_client") == F.col("whole_address")
    )
    is_clear, was_clear = (F.col(name).rlike("[.:]") for name in ("server_ip", "old_ip"))
    may_be_same_server = F.col("old_ip").eqNullSafe(F.col("server_ip")) | (is_clear != was_clear)
    matches = new.join(old, "shape").where(is_same_client & may_be_same_server)
    former = matches.groupBy("made_id").agg(
        F.min("flow_id").alias("former_id"),
        F.some(F.col("flow_id") == F.col("made_id")).alias("same"),
    )
    former = former.where(~F.col("same")).drop("same").localCheckpoint()
    if former.isEmpty():
        return incoming
    return incoming.withColumn("made_id", _digest()).join(former, "made_id", "left").drop("made_id")


def _digest() -> Column:
    """An id from the flow's content, which holds no raw address any more."""
    content = F.to_json(F.struct(*_IDENTITY[:1], F.unix_micros("start_time"), *_IDENTITY[2:]))
    return F.sha2(content, 256).substr(1, _DIGEST_LENGTH)


def _stem() -> Column:
    """The id without the number of a repeat."""
    flow_id = F.col("flow_id")
    is_repeat = flow_id.rlike(f"^[0-9a-f]{{{_DIGEST_LENGTH}}}-")
    return F.when(is_repeat, flow_id.substr(1, _DIGEST_LENGTH)).otherwise(flow_id)


def _with_repeats_numbered(flows: DataFrame) -> DataFrame:
    """Equal rows of one `file` are several flows, as coarse times and no ports make them alike."""
    alike = Window.partitionBy("file", "is_made", "flow_id").orderBy("label", "gaps_ms")
    repeat = F.row_number().over(alike)
    suffix = F.when(F.col("is_made") & (repeat > 1), repeat.cast("string"))
    return flows.withColumn("flow_id", F.concat_ws("-", "flow_id", suffix))


def _likeness() -> Column:
    return F.xxhash64("sensor", "start_time", "sizes")


def _against_stored(incoming: DataFrame, stored: DataFrame) -> DataFrame:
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
