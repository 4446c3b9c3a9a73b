"""Scored flows to counts, as SQL that both Spark and DuckDB run.

The engine does all that grows with traffic. It provides the view SCORED, with the columns day,
model_id, sensor, epoch (the start in seconds), client_hash (CRC-32, NULL with no client),
best_label, is_unknown, confidence and runner_up; and the view LABELLED, with those of a flow that
has a fair label, and truth and source besides.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy.holdout import HELD_OUT_ONE_IN
from flowdrift.policy.neighbours import SURE_FROM, Answers, assign_by_neighbours
from flowdrift.policy.witnesses import Witness
from flowdrift.settings.drift import Band, InferSettings
from flowdrift.tables.classification import UNKNOWN
from flowdrift.tables.drift import (
    CLIENT_GROUPS,
    CONFIDENCE_COUNTS,
    CONFIDENCE_EDGES,
    EVIDENCE_COUNTS,
)

SCORED = "flowdrift_scored"
LABELLED = "flowdrift_labelled"
RunQuery = Callable[[str], pa.Table]

_KEPT_RIVALS = 5
_PLACE = "day, model_id, sensor"
_MINUTE = "CAST(floor(epoch / 60) AS BIGINT)"
# The division spreads the held-out clients over all groups. With no client, flows of one minute
# share a group: a device's burst must not pass for many independent flows.
_GROUP = (
    f"CAST(coalesce(floor(client_hash / {HELD_OUT_ONE_IN}), abs({_MINUTE})) AS BIGINT) "
    f"% {CLIENT_GROUPS}"
)


@contextmanager
def in_memory(scored: pa.Table) -> Iterator[RunQuery]:
    """DuckDB as the engine. Rows that have a `source` are the labelled ones."""
    import duckdb

    with duckdb.connect() as database:
        database.register(SCORED, scored)
        if "source" in scored.column_names:
            database.execute(f"CREATE VIEW {LABELLED} AS FROM {SCORED} WHERE source NOT NULL")
        yield lambda query: database.sql(query).to_arrow_table()


def count_confidence(run: RunQuery, settings: InferSettings) -> pa.Table:
    """Rows of `confidence_counts`."""
    seconds = settings.slice_minutes * 60
    buckets = " ".join(f"WHEN confidence >= {e}e0 THEN {e}e0" for e in CONFIDENCE_EDGES[:0:-1])
    counts = run(f"""
        SELECT {_PLACE}, CAST(floor(epoch / {seconds}) AS BIGINT) * {seconds} AS slice_start,
            best_label AS label, CASE {buckets} ELSE 0e0 END AS confidence_from,
            count(*) AS flows, count_if(is_unknown) AS unknown_flows,
            CAST(sum(CAST(floor(confidence * 1e6) AS BIGINT)) AS DOUBLE) / 1e6 AS confidence_sum
        FROM {SCORED} GROUP BY ALL
    """)  # whole millionths add up to the same in any order
    start = counts["slice_start"].cast(pa.timestamp("s", "UTC"))
    return CONFIDENCE_COUNTS.conform(
        counts.drop_columns("slice_start").append_column("slice_start", start)
    )


def count_evidence(
    run: RunQuery,
    settings: InferSettings,
    bands: tuple[Band, ...],
    flows_by_day: Mapping[date, int],
    *,
    labelled: bool,
) -> pa.Table:
    """Rows of `evidence_counts`. Without `labelled`, the view LABELLED is not read."""
    rows = [*_own_evidence(run, bands), *_neighbour_evidence(run, settings, flows_by_day)]
    if labelled:
        rows += _label_evidence(run)
    return EVIDENCE_COUNTS.from_rows(rows)


def _own_evidence(run: RunQuery, bands: tuple[Band, ...]) -> Iterator[dict[str, Any]]:
    under = [f"count_if(confidence < {band.below}e0)" for band in bands]
    points = " + ".join(f"{n} * {b.points:e}" for n, b in zip(under, bands, strict=True))
    doubted = f"confidence < {max(band.below for band in bands)}e0"
    sums = run(_by_group_and_by_rival(f"""
        SELECT {_PLACE}, '{Witness.CONFIDENCE}' AS witness, best_label AS label,
            {_GROUP} AS client_group, CASE WHEN {doubted} THEN runner_up END AS rival,
            count(*) AS flows, {points} AS doubt, count_if(is_unknown) AS unknown_flows
        FROM {SCORED} GROUP BY ALL
    """)).to_pylist()  # fmt: skip
    most = sum(band.points for band in bands)
    yield from _pack([row | {"doubt": row["doubt"] / most} for row in sums])
    yield from _pack(
        [
            row | {"witness": Witness.UNKNOWN, "doubt": row["unknown_flows"]}
            for row in sums
            if row["client_group"] is not None
        ]
    )


def _label_evidence(run: RunQuery) -> Iterator[dict[str, Any]]:
    wrong = f"CASE WHEN truth = '{UNKNOWN}' THEN NOT is_unknown ELSE truth <> best_label END"
    return _pack(run(_by_group_and_by_rival(f"""
        SELECT {_PLACE},
            CASE source WHEN 'rule' THEN '{Witness.RULES}' ELSE '{Witness.LABELS}' END AS witness,
            truth AS label, {_GROUP} AS client_group,
            CASE WHEN {wrong} THEN best_label END AS rival,
            count(*) AS flows, count_if({wrong}) AS doubt, 0 AS unknown_flows
        FROM {LABELLED} GROUP BY ALL
    """)).to_pylist())  # fmt: skip


def _by_group_and_by_rival(fine_counts: str) -> str:
    """Two margins of the counts, which are far fewer rows than groups times rivals."""
    key = f"{_PLACE}, witness, label"
    return f"""
        SELECT {key}, client_group, rival, CAST(sum(flows) AS BIGINT) AS flows,
            CAST(sum(doubt) AS DOUBLE) AS doubt, CAST(sum(unknown_flows) AS BIGINT) AS unknown_flows
        FROM ({fine_counts}) AS fine
        GROUP BY GROUPING SETS (({key}, client_group), ({key}, rival))
    """


def _neighbour_evidence(
    run: RunQuery, settings: InferSettings, flows_by_day: Mapping[date, int]
) -> Iterator[dict[str, Any]]:
    """Whole bursts are sampled, so that the result's size is bounded at any traffic."""
    period = f"CAST(floor(epoch / {settings.neighbour_seconds}) AS BIGINT)"
    prime = 1_000_003
    kept = " ".join(
        f"WHEN DATE '{day}' THEN {prime * settings.neighbour_flows // max(flows, 1)}"
        for day, flows in flows_by_day.items()
    )
    answers = run(f"""
        SELECT {_PLACE}, client_hash, {period} AS period, {_GROUP} AS client_group,
            best_label, confidence >= {SURE_FROM}e0 AS sure, count(*) AS flows
        FROM {SCORED}
        WHERE (client_hash + abs({period})) * 618041 % {prime} < CASE day {kept} END
        GROUP BY ALL
    """)
    # A fixed order makes the floating-point sums repeat exactly.
    answers = answers.sort_by([(name, "ascending") for name in answers.column_names])
    places = answers.group_by(_PLACE.split(", "), use_threads=False).aggregate([([], "count_all")])
    first = 0
    for place in places.to_pylist():
        rows = place.pop("count_all")
        yield from _pack(_blame_rows(answers.slice(first, rows), place))
        first += rows


def _blame_rows(answers: pa.Table, place: dict[str, Any]) -> list[dict[str, Any]]:
    client, period = answers["client_hash"].to_numpy(), answers["period"].to_numpy()
    burst = np.cumsum(np.r_[0, (np.diff(client) != 0) | (np.diff(period) != 0)])
    names = pc.unique(answers["best_label"])
    given = pc.index_in(answers["best_label"], names).to_numpy()
    blame = assign_by_neighbours(
        Answers(burst, given, answers["sure"].to_numpy(), answers["flows"].to_numpy())
    )
    if blame is None:
        return []
    stray = given[blame.answer] != blame.label
    fine = pa.table(
        {
            "label": names.take(blame.label),
            "client_group": answers["client_group"].take(blame.answer),
            "rival": names.take(pa.array(given[blame.answer], mask=~stray)),
            "flows": blame.flows,
            "doubt": blame.flows * stray,
        }
    )
    constant = place | {"witness": Witness.NEIGHBOURS, "client_group": None, "rival": None}
    return [
        constant | row | {"flows": row["flows_sum"], "doubt": row["doubt_sum"]}
        for margin in ("client_group", "rival")
        for row in fine.group_by(["label", margin], use_threads=False)
        .aggregate([("flows", "sum"), ("doubt", "sum")])
        .to_pylist()
    ]


def _pack(margins: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Rows that have a client group or a rival, to one row for each class."""
    key_names = EVIDENCE_COUNTS.key
    sums: dict[tuple[Any, ...], np.ndarray] = defaultdict(lambda: np.zeros((2, CLIENT_GROUPS)))
    rivals: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    for row in margins:
        key = tuple(row[name] for name in key_names)
        if row["client_group"] is not None:
            sums[key][:, row["client_group"]] = row["flows"], row["doubt"]
        elif row["rival"] is not None and round(row["flows"]):
            rivals[key][row["rival"]] = round(row["flows"])
    for key, (flows, doubt) in sums.items():
        top = sorted(rivals[key].items(), key=lambda rival: (-rival[1], rival[0]))[:_KEPT_RIVALS]
        whole = flows.round()  # neighbours assign parts of flows
        yield dict(zip(key_names, key, strict=True)) | {
            "flows": whole.astype(np.int64),
            "doubt": np.minimum(doubt, whole).round(3),
            "rivals": [name for name, _ in top],
            "rival_flows": [count for _, count in top],
        }
