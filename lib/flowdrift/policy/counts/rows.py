"""The sums of policy.counts.queries to the rows of `confidence_counts` and `evidence_counts`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy.counts.neighbours import Answers, assign_by_neighbours
from flowdrift.policy.counts.queries import PLACE, Sums
from flowdrift.policy.drift.witnesses import Witness
from flowdrift.settings.drift import Band
from flowdrift.tables.drift import CLIENT_GROUPS, CONFIDENCE_COUNTS, EVIDENCE_COUNTS

_KEPT_RIVALS = 5


def confidence_rows(sums: Sums) -> pa.Table:
    if "buckets" not in sums:
        return CONFIDENCE_COUNTS.from_rows([])
    counts = sums["buckets"]
    start = counts["slice_start"].cast(pa.timestamp("s", "UTC"))
    return CONFIDENCE_COUNTS.conform(
        counts.drop_columns(["slice_start", "millionths"])
        .append_column("slice_start", start)
        .append_column("confidence_sum", pa.array(counts["millionths"].to_numpy() / 1e6))
    )


def evidence_rows(sums: Sums, bands: tuple[Band, ...]) -> pa.Table:
    rows = []
    if "own" in sums:
        rows += [*_own_evidence(sums["own"], bands), *_neighbour_evidence(sums["neighbours"])]
    if "labels" in sums:
        rows += _pack(sums["labels"].to_pylist())
    return EVIDENCE_COUNTS.from_rows(rows)


def _own_evidence(margins: pa.Table, bands: tuple[Band, ...]) -> Iterator[dict[str, Any]]:
    sums, most = margins.to_pylist(), sum(band.points for band in bands)
    yield from _pack([row | {"doubt": row["doubt"] / most} for row in sums])
    yield from _pack(
        [
            row | {"witness": Witness.UNKNOWN, "doubt": row["unknown_flows"]}
            for row in sums
            if row["client_group"] is not None
        ]
    )


def _neighbour_evidence(answers: pa.Table) -> Iterator[dict[str, Any]]:
    # A fixed order makes the floating-point sums repeat exactly.
    answers = answers.sort_by([(name, "ascending") for name in answers.column_names])
    places = answers.group_by(list(PLACE), use_threads=False).aggregate([([], "count_all")])
    first = 0
    for place in places.to_pylist():
        rows = place.pop("count_all")
        yield from _pack(_blame_rows(answers.slice(first, rows), place))
        first += rows


def _blame_rows(answers: pa.Table, place: dict[str, Any]) -> list[dict[str, Any]]:
    client, period = answers["client_hash"].to_numpy(), answers["period"].to_numpy()
    session = np.cumsum(np.r_[0, (np.diff(client) != 0) | (np.diff(period) != 0)])
    names = pc.unique(answers["answer"])
    given = pc.index_in(answers["answer"], names).to_numpy()
    blame = assign_by_neighbours(
        Answers(session, given, answers["sure"].to_numpy(), answers["flows"].to_numpy())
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
