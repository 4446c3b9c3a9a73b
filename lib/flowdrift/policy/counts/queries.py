"""Scored flows to sums, as SQL that both Spark and DuckDB run. Sums of parts add up to the whole.

The engine does all that grows with traffic. It provides the view SCORED, with the columns day,
model_id, sensor, epoch (the start in seconds), client_hash (CRC-32, NULL with no client),
best_label, is_unknown, confidence and runner_up; and the view LABELLED, with those of a flow that
has a fair label, and truth and source besides.
"""

import zlib
from collections.abc import Mapping
from datetime import date
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy.counts.neighbours import SURE_FROM
from flowdrift.policy.drift.witnesses import Witness
from flowdrift.policy.learning.holdout import HELD_OUT_ONE_IN
from flowdrift.settings.drift import Band, InferSettings
from flowdrift.tables.classification import UNKNOWN
from flowdrift.tables.drift import CLIENT_GROUPS, CONFIDENCE_EDGES

SCORED = "flowdrift_scored"
LABELLED = "flowdrift_labelled"
PLACE = ("day", "model_id", "sensor")
Queries: TypeAlias = dict[str, str]
Sums: TypeAlias = dict[str, pa.Table]

_SUMMED = ("flows", "unknown_flows", "doubt", "millionths")
_PLACE = ", ".join(PLACE)
_MINUTE = "CAST(floor(epoch / 60) AS BIGINT)"
# The division spreads the held-out clients over all groups. With no client, flows of one minute
# share a group: a device's session must not pass for many independent flows.
_GROUP = (
    f"CAST(coalesce(floor(client_hash / {HELD_OUT_ONE_IN}), abs({_MINUTE})) AS BIGINT) "
    f"% {CLIENT_GROUPS}"
)


def confidence(settings: InferSettings) -> Queries:
    seconds = settings.slice_minutes * 60
    buckets = " ".join(f"WHEN confidence >= {e}e0 THEN {e}e0" for e in CONFIDENCE_EDGES[:0:-1])
    # Whole millionths add up to the same in any order.
    return {"buckets": f"""
        SELECT {_PLACE}, CAST(floor(epoch / {seconds}) AS BIGINT) * {seconds} AS slice_start,
            best_label AS label, CASE {buckets} ELSE 0e0 END AS confidence_from,
            count(*) AS flows, CAST(count_if(is_unknown) AS BIGINT) AS unknown_flows,
            CAST(sum(CAST(floor(confidence * 1e6) AS BIGINT)) AS BIGINT) AS millionths
        FROM {SCORED} GROUP BY ALL
    """}  # fmt: skip


def evidence(
    settings: InferSettings,
    bands: tuple[Band, ...],
    flows_by_day: Mapping[date, int],
    knows_background: bool = False,
) -> Queries:
    return {"own": _own(bands), "neighbours": _neighbours(settings, flows_by_day, knows_background)}


def labels() -> Queries:
    wrong = f"CASE WHEN truth = '{UNKNOWN}' THEN NOT is_unknown ELSE truth <> best_label END"
    return {"labels": _by_group_and_by_rival(f"""
        SELECT {_PLACE},
            CASE source WHEN 'rule' THEN '{Witness.RULES}' ELSE '{Witness.LABELS}' END AS witness,
            truth AS label, {_GROUP} AS client_group,
            CASE WHEN {wrong} THEN best_label END AS rival,
            count(*) AS flows, count_if({wrong}) AS doubt, 0 AS unknown_flows
        FROM {LABELLED} GROUP BY ALL
    """)}  # fmt: skip


def countable(predictions: pa.Table) -> pa.Table:
    """The columns of SCORED, and `truth` and `source` if given. transforms.scoring is Spark's."""
    clients = predictions["client"].cast(pa.string()).combine_chunks().dictionary_encode()
    names = clients.dictionary.cast(pa.binary()).to_numpy(zero_copy_only=False)
    seconds = pc.floor_temporal(predictions["start_time"].cast(pa.timestamp("us")), unit="second")
    kept = (*PLACE, "best_label", "confidence", "truth", "source")
    return pa.table(
        {name: predictions[name] for name in kept if name in predictions.column_names}
        | {
            "epoch": seconds.cast(pa.timestamp("s")).cast(pa.int64()),
            "client_hash": pa.array(map(zlib.crc32, names), pa.int64()).take(clients.indices),
            "is_unknown": pc.equal(predictions["label"], UNKNOWN),
            "runner_up": pc.list_element(predictions["next_labels"], 0),
        }
    )


def run_in_memory(queries: Queries, scored: pa.Table) -> Sums:
    """DuckDB as the engine, on one core. Rows that have a `source` are the labelled ones."""
    import duckdb

    with duckdb.connect(config={"threads": 1}) as database:
        database.register(SCORED, scored)
        if "source" in scored.column_names:
            database.execute(f"CREATE VIEW {LABELLED} AS FROM {SCORED} WHERE source NOT NULL")
        return {name: database.sql(query).to_arrow_table() for name, query in queries.items()}


def added(first: Sums, second: Sums) -> Sums:
    def merged(rows: pa.Table) -> pa.Table:
        summed = [name for name in rows.column_names if name in _SUMMED]
        keys = [name for name in rows.column_names if name not in summed]
        totals = rows.group_by(keys, use_threads=False).aggregate([(n, "sum") for n in summed])
        return totals.rename_columns({f"{n}_sum": n for n in summed}).select(rows.column_names)

    if not (first and second):
        return first or second
    return {name: merged(pa.concat_tables([rows, second[name]])) for name, rows in first.items()}


def _own(bands: tuple[Band, ...]) -> str:
    under = [f"count_if(confidence < {band.below}e0)" for band in bands]
    points = " + ".join(f"{n} * {b.points:e}" for n, b in zip(under, bands, strict=True))
    doubted = f"confidence < {max(band.below for band in bands)}e0"
    return _by_group_and_by_rival(f"""
        SELECT {_PLACE}, '{Witness.CONFIDENCE}' AS witness, best_label AS label,
            {_GROUP} AS client_group, CASE WHEN {doubted} THEN runner_up END AS rival,
            count(*) AS flows, {points} AS doubt, count_if(is_unknown) AS unknown_flows
        FROM {SCORED} GROUP BY ALL
    """)


def _by_group_and_by_rival(fine_counts: str) -> str:
    """Two margins of the counts, which are far fewer rows than groups times rivals."""
    key = f"{_PLACE}, witness, label"
    return f"""
        SELECT {key}, client_group, rival, CAST(sum(flows) AS BIGINT) AS flows,
            CAST(sum(doubt) AS DOUBLE) AS doubt, CAST(sum(unknown_flows) AS BIGINT) AS unknown_flows
        FROM ({fine_counts}) AS fine
        GROUP BY GROUPING SETS (({key}, client_group), ({key}, rival))
    """


def _neighbours(
    settings: InferSettings, flows_by_day: Mapping[date, int], knows_background: bool
) -> str:
    """Whole sessions are sampled, so that the result's size is bounded at any traffic."""
    # Which class a background flow is nearest to means nothing, and would be blamed on an app.
    is_background = "is_unknown" if knows_background else "false"
    period = f"CAST(floor(epoch / {settings.neighbour_seconds}) AS BIGINT)"
    prime = 1_000_003
    kept = " ".join(
        f"WHEN DATE '{day}' THEN {prime * settings.neighbour_flows // max(flows, 1)}"
        for day, flows in flows_by_day.items()
    )
    return f"""
        SELECT {_PLACE}, client_hash, {period} AS period, {_GROUP} AS client_group,
            CASE WHEN {is_background} THEN '{UNKNOWN}' ELSE best_label END AS answer,
            {is_background} OR confidence >= {SURE_FROM}e0 AS sure, count(*) AS flows
        FROM {SCORED}
        WHERE (client_hash + abs({period})) * 618041 % {prime} < CASE day {kept} END
        GROUP BY ALL
    """
