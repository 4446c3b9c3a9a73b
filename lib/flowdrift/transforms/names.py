"""What `label --suggest` counts: traffic by name, and which names a client uses together."""

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from flowdrift.policy.labels.labeller import Labeller
from flowdrift.transforms.labels import with_rule_label

_VISIT_S = 60
_MOST_ITEMS_OF_A_VISIT = 60  # more is a crowd behind one address


def named_flows(flows: DataFrame, labeller: Labeller) -> DataFrame:
    """Flows that have a name, as `server_name`, with their `label` and an estimate of `bytes`."""

    @F.arrow_udf("string")  # type: ignore[call-overload]
    def name_of(names: pa.Array) -> pa.Array:
        return labeller.names_of(pa.RecordBatch.from_struct_array(names))

    payload = F.aggregate("sizes", F.lit(0).cast("bigint"), lambda total, size: total + F.abs(size))
    traffic = flows.where(~F.col("unscorable").eqNullSafe("network_service"))
    named = with_rule_label(traffic, labeller).select(
        "client",
        "start_time",
        "label",
        name_of.asNondeterministic()(F.struct("server_name", "inferred_name")).alias("server_name"),
        F.coalesce("bytes", payload).alias("bytes"),
    )
    return named.where(F.col("server_name").isNotNull())


def busiest_names(named: DataFrame, limit: int) -> DataFrame:
    counts = named.groupBy("server_name").agg(
        F.every(F.col("label").isNotNull()).alias("is_labelled"),
        F.count("*").alias("flows"),
        F.sum("bytes").alias("bytes"),
    )
    return counts.orderBy(F.desc("bytes"), "server_name").limit(limit)


def visits_together(flows: DataFrame) -> DataFrame:
    """Visits for each pair of values of `item`. The pair of empty texts counts all visits."""
    moment = F.floor(F.unix_seconds("start_time") / _VISIT_S)
    known = flows.where(F.col("client").isNotNull() & F.col("item").isNotNull())
    visits = known.groupBy("client", moment).agg(F.collect_set("item").alias("items"))
    items = visits.where(F.size("items") <= _MOST_ITEMS_OF_A_VISIT).select(
        F.array_append("items", "").alias("items")
    )
    pairs = items.select(F.explode("items").alias("item"), "items").select(
        "item", F.explode("items").alias("other")
    )
    return pairs.groupBy("item", "other").agg(F.count("*").alias("visits"))
