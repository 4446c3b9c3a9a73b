"""Labelled and recent flows to training samples: one kind of row, whatever chose it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy import evidence
from flowdrift.policy.draw import uniform_hash
from flowdrift.policy.evidence import NO_CLASS
from flowdrift.settings.learning import EvolveSettings
from flowdrift.tables.classification import UNKNOWN
from flowdrift.tables.learning import SILVER_SAMPLES

_COPIED = ["flow_id", "day", "client", "sizes", "gaps_ms"]
_CHOICE = ["reason", "label", "classes", "weights", "other_weight"]
SAMPLE_SCHEMA = pa.schema(SILVER_SAMPLES.arrow_schema.field(name) for name in _COPIED + _CHOICE)
_RECOGNISED = 0.6


@dataclass(frozen=True)
class Silver:
    samples: pa.Table
    strength: float = 0.0
    """How much the clients' other flows tell: evidence.Lift.strength."""


def labelled_samples(labelled: pa.Table) -> pa.Table:
    return _certain(labelled, labelled["source"], labelled["label"].combine_chunks())


def confident_samples(recent: pa.Table, scores: pa.RecordBatch, settings: EvolveSettings) -> Silver:
    """The paper's rule (section III-B): a sure answer becomes a label."""
    chosen = (scores["confidence"].to_numpy() > settings.confident_above) & ~is_unknown(scores)
    chosen &= _flags(recent["label"].is_null()) & _is_used(recent, settings)
    reasons = pa.repeat("confident", int(chosen.sum()))
    return Silver(_certain(recent.filter(chosen), reasons, scores["best_label"].filter(chosen)))


def evidence_samples(
    recent: pa.Table,
    scores: pa.RecordBatch,
    classes: Sequence[str],
    settings: EvolveSettings,
    strangers: np.ndarray,
) -> Silver:
    """Weigh each unlabelled flow by its client's other flows and by its server.

    `strangers` marks flows that may be of no known class. One is kept only if `scores` are fairly
    sure of a class, and its surroundings speak for the same.
    """
    if not recent.num_rows:
        return Silver(SAMPLE_SCHEMA.empty_table())
    names = pa.array(classes, pa.string())
    best, labels = _numbers(scores["best_label"], names), _numbers(recent["label"], names)
    confidence = scores["confidence"].to_numpy()
    is_labelled = _flags(recent["label"].is_valid())
    is_sure = (confidence > evidence.SURE) & ~is_unknown(scores)
    votes = np.where(is_labelled, labels, np.where(is_sure, best, NO_CLASS))

    clients = _numbers(recent["client"], pc.unique(recent["client"]).drop_null())
    seconds = recent["start_time"].cast(pa.int64()).to_numpy() // 10**6
    neighbours = evidence.neighbour_votes(
        clients, seconds, votes, len(classes), settings.neighbour_seconds
    )
    lift = evidence.client_lift(neighbours, votes, np.where(labels == NO_CLASS, best, labels))

    servers = _numbers(recent["server_ip"], pc.unique(recent["server_ip"]).drop_null())
    is_other = (labels == NO_CLASS) & (is_labelled | _flags(recent["server_name"].is_valid()))
    by_server = evidence.server_classes(servers, clients, labels, is_other)
    served = np.flatnonzero((by_server != NO_CLASS) & ~is_other)
    own, at = lift.own, (served, by_server[served])
    own[at] = evidence.SERVER_WEIGHT * (own[at] + lift.base[served]) - lift.base[served]

    ranked, chances = _ranking(scores, names)
    weights = np.take_along_axis(own, ranked, 1) + lift.base[:, None]
    is_recognised = (confidence > _RECOGNISED) & (weights[:, 0] > 1)
    chosen = ~is_labelled & own.any(1) & (~strangers | is_recognised) & _is_used(recent, settings)

    rows = np.arange(len(best))
    likeliest = ranked[rows, (chances * weights).argmax(1)][chosen]
    own, base = own[chosen], lift.base[chosen]
    flows, weighted = own.nonzero()
    offsets = np.searchsorted(flows, np.arange(len(own) + 1)).astype(np.int32)
    choice = [
        pa.array(["client", "server"]).take(np.isin(rows, served)[chosen].astype(np.int8)),
        names.take(likeliest),
        pa.ListArray.from_arrays(offsets, names.take(weighted)),
        pa.ListArray.from_arrays(offsets, own[flows, weighted] + base[flows]),
        base,
    ]
    return Silver(_samples(recent.filter(chosen), choice), lift.strength)


def _ranking(scores: pa.RecordBatch, names: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Each flow's likeliest classes, and their probabilities."""
    others = _numbers(scores["next_labels"].flatten(), names).reshape(scores.num_rows, -1)
    chances = scores["next_probabilities"].flatten().to_numpy().reshape(others.shape)
    return (
        np.column_stack([_numbers(scores["best_label"], names), others]),
        np.column_stack([scores["confidence"].to_numpy(), chances]),
    )


def _certain(flows: pa.Table, reasons: pa.Array, labels: pa.Array) -> pa.Table:
    offsets = np.arange(len(labels) + 1, dtype=np.int32)
    ones = np.ones(len(labels), np.float32)
    lists = [pa.ListArray.from_arrays(offsets, values) for values in (labels, ones)]
    return _samples(flows, [reasons, labels, *lists, 0 * ones])


def _samples(flows: pa.Table, choice: list[pa.Array | np.ndarray]) -> pa.Table:
    columns = [*flows.select(_COPIED).columns, *choice]
    return pa.table(columns, names=SAMPLE_SCHEMA.names).cast(SAMPLE_SCHEMA)


def _is_used(recent: pa.Table, settings: EvolveSettings) -> np.ndarray | bool:
    if not settings.unused_share:
        return True
    return (
        uniform_hash(f"{name}/split" for name in recent["flow_id"].to_pylist())
        > settings.unused_share
    )


def is_unknown(scores: pa.RecordBatch) -> np.ndarray:
    return _flags(pc.equal(scores["label"], UNKNOWN))


def _flags(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False).astype(bool)


def _numbers(values: pa.Array | pa.ChunkedArray, names: pa.Array) -> np.ndarray:
    return pc.index_in(values, names).fill_null(NO_CLASS).to_numpy()
