"""Labelled and recent flows to training samples: one kind of row, whatever chose it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy.context.answers import answer_names
from flowdrift.policy.context.beliefs import certain_answers
from flowdrift.policy.context.ranking import ranking
from flowdrift.policy.context.servers import SERVER_WEIGHT, server_classes
from flowdrift.policy.context.timeline import NO_CLASS, flags, numbers
from flowdrift.policy.learning import background, evidence
from flowdrift.policy.learning.draw import uniform_hash
from flowdrift.settings.learning import EvolveSettings
from flowdrift.tables.learning import SILVER_SAMPLES

_COPIED = ["flow_id", "day", "client", "sizes", "gaps_ms"]
_CHOICE = ["reason", "label", "classes", "weights", "other_weight"]
_FLOWS_AGAINST_A_NEW_CLASS = 100
SAMPLE_SCHEMA = pa.schema(SILVER_SAMPLES.arrow_schema.field(name) for name in _COPIED + _CHOICE)


class _Reason(IntEnum):
    CLIENT = 0
    SERVER = 1
    PRESENCE = 2
    UNKNOWN = 3


@dataclass(frozen=True)
class Silver:
    samples: pa.Table
    strength: float = 0.0
    """How much the clients' other flows tell: evidence.Lift.strength."""

    @property
    def teaches_background(self) -> bool:
        return bool(pc.any(pc.equal(self.samples["reason"], "presence")).as_py())


def labelled_samples(labelled: pa.Table) -> pa.Table:
    return _certain(labelled, labelled["source"], labelled["label"].combine_chunks())


def confident_samples(recent: pa.Table, scores: pa.RecordBatch, settings: EvolveSettings) -> Silver:
    """The paper's rule (section III-B): a sure answer becomes a label."""
    chosen = scores["confidence"].to_numpy() > settings.confident_above
    chosen &= flags(recent["label"].is_null()) & _is_used(recent, settings)
    reasons = pa.repeat("confident", int(chosen.sum()))
    return Silver(_certain(recent.filter(chosen), reasons, scores["best_label"].filter(chosen)))


def evidence_samples(
    recent: pa.Table,
    scores: pa.RecordBatch,
    classes: Sequence[str],
    settings: EvolveSettings,
    *,
    is_first: bool = True,
    is_last: bool = True,
    knows_background: bool = False,
    new_classes: Sequence[str] = (),
) -> Silver:
    """Weigh each unlabelled flow by the labels and answers around it, and by its server.

    `unknown` is weighed like a class. Where labels show when a class is in use, they alone weigh
    it. Elsewhere, in the last round, a flow that all evidence makes surely `unknown` gives no
    weight to any class.
    """
    if not recent.num_rows:
        return Silver(SAMPLE_SCHEMA.empty_table())
    names, unknown = answer_names(classes), len(classes)
    candidates, chances = ranking(scores, names)
    rows = np.arange(len(candidates))
    ranked = np.column_stack([candidates, np.full(len(rows), unknown)])
    labels, is_labelled = numbers(recent["label"], names), flags(recent["label"].is_valid())
    clients = numbers(recent["client"])

    lift = _lift_by_votes(recent, clients, labels, ranked, chances, settings, is_first)
    is_listed, base = lift.own > 0, lift.base.copy()
    reasons = np.where(is_listed.any(1), _Reason.CLIENT, -1)
    weights = np.add(lift.own, base[:, None], out=lift.own)
    weights[rows[:, None], ranked] += lift.alone[ranked]  # other classes are too unlikely to store
    is_listed[rows[:, None], ranked] |= lift.alone[ranked] > 0

    certain = certain_answers(candidates, chances) if knows_background else None
    new = np.flatnonzero(np.isin(classes, new_classes))
    for day in background.labelled_days(recent, classes, certain):
        reasons[day.rows], at = -1, day.rows[day.is_open]
        by_labels, is_present, is_shown = day.weights(len(classes))
        # The model could not vote for a new class, whose few labels these flows would drown out.
        if len(new):
            spared = at[uniform_hash(map(str, at)) * len(recent) > _FLOWS_AGAINST_A_NEW_CLASS]
            weights[np.ix_(at, new)] = background.LEAST_WEIGHT
            weights[np.ix_(spared, new)], is_listed[np.ix_(spared, new)] = 1, True
        weights[at, :unknown] = np.where(is_shown, by_labels, weights[at, :unknown])
        is_listed[at, :unknown] = np.where(is_shown, is_present, is_listed[at, :unknown])
        weights[at, unknown], is_listed[at[:, None], ranked[at]] = 1, True
        base[at], reasons[at] = background.LEAST_WEIGHT, _Reason.PRESENCE

    is_other = (labels == NO_CLASS) & (is_labelled | flags(recent["server_name"].is_valid()))
    by_server = server_classes(numbers(recent["server_ip"]), clients, labels, is_other)
    served = np.flatnonzero(by_server != NO_CLASS)
    weights[served, by_server[served]] *= SERVER_WEIGHT
    is_listed[served, by_server[served]] = True
    reasons[served] = np.maximum(reasons[served], _Reason.SERVER)

    beliefs = chances * np.take_along_axis(weights, ranked, 1)
    by_presence = reasons == _Reason.PRESENCE
    is_stranger = beliefs[:, -1] > np.where(by_presence, 0.5, evidence.SURE) * beliefs.sum(1)
    likeliest = np.where(is_stranger, unknown, ranked[rows, beliefs[:, :-1].argmax(1)])
    chosen = ~is_labelled & (reasons >= 0) & _is_used(recent, settings)
    is_stranger &= ~by_presence
    reasons[is_stranger] = _Reason.UNKNOWN
    if is_last:
        weights[is_stranger] = is_listed[is_stranger] = np.arange(len(names)) == unknown
        base[is_stranger] = 0

    flows, listed = (is_listed & chosen[:, None]).nonzero()
    offsets = np.searchsorted(flows, np.append(rows[chosen], len(rows))).astype(np.int32)
    choice = [
        pa.array([reason.name.lower() for reason in _Reason]).take(reasons[chosen]),
        names.take(likeliest[chosen]),
        pa.ListArray.from_arrays(offsets, names.take(listed)),
        pa.ListArray.from_arrays(offsets, weights[flows, listed]),
        base[chosen],
    ]
    return Silver(_samples(recent.filter(chosen), choice), lift.strength)


def _lift_by_votes(
    recent: pa.Table,
    clients: np.ndarray,
    labels: np.ndarray,
    ranked: np.ndarray,
    chances: np.ndarray,
    settings: EvolveSettings,
    is_first: bool,
) -> evidence.Lift:
    """A flow votes for its label, or else for an answer of which the model is sure."""
    unknown, is_strange = ranked[0, -1], chances[:, -1] > 0.5
    best = np.where(is_strange, unknown, ranked[:, 0])
    is_sure = is_strange | (chances[:, 0] > (evidence.SURE if is_first else evidence.LIKELY))
    votes = np.where(flags(recent["label"].is_valid()), labels, np.where(is_sure, best, NO_CLASS))
    seconds = recent["start_time"].cast(pa.int64()).to_numpy() // 10**6
    neighbours = evidence.neighbour_votes(
        clients, seconds, votes, unknown + 1, settings.neighbour_seconds
    )
    days = numbers(recent["day"].cast(pa.string()))
    for day in np.unique(days):  # a day on which neighbours say nothing must not borrow trust
        if not evidence.client_lift(neighbours[days == day], votes[days == day]).strength:
            neighbours[days == day] = 0
    if is_first:
        return evidence.wary_lift(neighbours, votes, np.where(labels == NO_CLASS, best, labels))
    return evidence.client_lift(neighbours, votes)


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
