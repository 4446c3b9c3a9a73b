"""Labelled and recent flows to training samples: one kind of row, whatever chose it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy.learning import evidence
from flowdrift.policy.learning.draw import uniform_hash
from flowdrift.policy.learning.evidence import NO_CLASS
from flowdrift.settings.learning import EvolveSettings
from flowdrift.tables.classification import UNKNOWN
from flowdrift.tables.learning import SILVER_SAMPLES

_COPIED = ["flow_id", "day", "client", "sizes", "gaps_ms"]
_CHOICE = ["reason", "label", "classes", "weights", "other_weight"]
_REASONS = ("client", "server", UNKNOWN)
SAMPLE_SCHEMA = pa.schema(SILVER_SAMPLES.arrow_schema.field(name) for name in _COPIED + _CHOICE)


@dataclass(frozen=True)
class Silver:
    samples: pa.Table
    strength: float = 0.0
    """How much the clients' other flows tell: evidence.Lift.strength."""


def labelled_samples(labelled: pa.Table) -> pa.Table:
    return _certain(labelled, labelled["source"], labelled["label"].combine_chunks())


def confident_samples(recent: pa.Table, scores: pa.RecordBatch, settings: EvolveSettings) -> Silver:
    """The paper's rule (section III-B): a sure answer becomes a label."""
    chosen = scores["confidence"].to_numpy() > settings.confident_above
    chosen &= _flags(recent["label"].is_null()) & _is_used(recent, settings)
    reasons = pa.repeat("confident", int(chosen.sum()))
    return Silver(_certain(recent.filter(chosen), reasons, scores["best_label"].filter(chosen)))


def evidence_samples(
    recent: pa.Table,
    scores: pa.RecordBatch,
    classes: Sequence[str],
    settings: EvolveSettings,
    strangeness: np.ndarray,
    *,
    is_first: bool = True,
    is_last: bool = True,
) -> Silver:
    """Weigh each unlabelled flow by its client's other flows and by its server.

    `unknown` is weighed like a class, and `strangeness` is the model's probability for it. In the
    last round, a flow that all evidence makes surely `unknown` gives no weight to any class.
    """
    if not recent.num_rows:
        return Silver(SAMPLE_SCHEMA.empty_table())
    names, unknown = pa.array([*classes, UNKNOWN], pa.string()), len(classes)
    ranked, chances = _ranking(scores, names, strangeness)
    labels, is_labelled = _numbers(recent["label"], names), _flags(recent["label"].is_valid())
    is_strange = strangeness > 0.5
    best = np.where(is_strange, unknown, ranked[:, 0])
    is_sure = is_strange | (chances[:, 0] > (evidence.SURE if is_first else evidence.LIKELY))
    votes = np.where(is_labelled, labels, np.where(is_sure, best, NO_CLASS))

    clients = _numbers(recent["client"], pc.unique(recent["client"]).drop_null())
    seconds = recent["start_time"].cast(pa.int64()).to_numpy() // 10**6
    neighbours = evidence.neighbour_votes(
        clients, seconds, votes, len(names), settings.neighbour_seconds
    )
    if is_first:
        lift = evidence.wary_lift(neighbours, votes, np.where(labels == NO_CLASS, best, labels))
    else:
        lift = evidence.client_lift(neighbours, votes)

    servers = _numbers(recent["server_ip"], pc.unique(recent["server_ip"]).drop_null())
    is_other = (labels == NO_CLASS) & (is_labelled | _flags(recent["server_name"].is_valid()))
    by_server = evidence.server_classes(servers, clients, labels, is_other)
    served = np.flatnonzero((by_server != NO_CLASS) & ~is_other)
    own, at = lift.own, (served, by_server[served])
    own[at] = evidence.SERVER_WEIGHT * (own[at] + lift.base[served]) - lift.base[served]

    chosen = ~is_labelled & own.any(1) & _is_used(recent, settings)
    rows = np.arange(len(best))
    own[rows[:, None], ranked] += lift.alone[ranked]  # other classes are too unlikely to store
    beliefs = chances * (np.take_along_axis(own, ranked, 1) + lift.base[:, None])
    is_stranger = (beliefs[:, -1] > evidence.SURE * beliefs.sum(1))[chosen]
    likeliest = np.where(is_stranger, unknown, ranked[rows, beliefs[:, :-1].argmax(1)][chosen])
    own, base = own[chosen], lift.base[chosen]
    if is_last:
        own[is_stranger], base[is_stranger] = np.arange(len(names)) == unknown, 0
    flows, weighted = own.nonzero()
    offsets = np.searchsorted(flows, np.arange(len(own) + 1)).astype(np.int32)
    choice = [
        pa.array(_REASONS).take(np.where(is_stranger, 2, np.isin(rows, served)[chosen])),
        names.take(likeliest),
        pa.ListArray.from_arrays(offsets, names.take(weighted)),
        pa.ListArray.from_arrays(offsets, own[flows, weighted] + base[flows]),
        base,
    ]
    return Silver(_samples(recent.filter(chosen), choice), lift.strength)


def _ranking(
    scores: pa.RecordBatch, names: pa.Array, strangeness: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each flow's likeliest classes and then `unknown`, and their probabilities."""
    others = _numbers(scores["next_labels"].flatten(), names).reshape(scores.num_rows, -1)
    chances = scores["next_probabilities"].flatten().to_numpy().reshape(others.shape)
    if_known = np.column_stack([scores["confidence"].to_numpy(), chances])
    best = _numbers(scores["best_label"], names)
    return (
        np.column_stack([best, others, np.full_like(best, len(names) - 1)]),
        np.column_stack([if_known * (1 - strangeness[:, None]), strangeness]),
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


def _flags(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False).astype(bool)


def _numbers(values: pa.Array | pa.ChunkedArray, names: pa.Array) -> np.ndarray:
    return pc.index_in(values, names).fill_null(NO_CLASS).to_numpy()
