"""Flows with their predictions and labels to each flow's best answer. `infer`, `classify` and
`backtest` all call this.

Everything is fitted on the flows at hand, sensor by sensor, so it needs nothing from training.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy.context import beliefs, ranking
from flowdrift.policy.context.presence import Company
from flowdrift.policy.context.servers import server_classes, server_numbers
from flowdrift.policy.context.timeline import NO_CLASS, Timeline, flags, numbers
from flowdrift.policy.context.unscored import borrow_apps
from flowdrift.tables.classification import UNKNOWN

NEIGHBOUR_SECONDS = 40
FLOW_COLUMNS = ("sensor", "start_time", "client", "server_ip", "server_name", "unscorable")
_CROWDS = (1, 300, 3000)  # a client's mean number of neighbours: a device, a small NAT, a large one


@dataclass(frozen=True)
class Answers:
    """A row for each flow. Apps are numbered as in `names`, and NO_CLASS is no answer."""

    names: pa.Array
    """The model's classes, then `unknown`."""
    app: np.ndarray
    confidence: np.ndarray
    by_context: np.ndarray
    rivals: np.ndarray
    """[flow, candidate]: the other apps that it may be of."""
    rival_probabilities: np.ndarray
    is_checked: np.ndarray

    def columns(self) -> dict[str, pa.Array]:
        """As in the table `answers`; NULL for a flow with none."""
        absent = self.app == NO_CLASS
        return {
            "app": self.names.take(pa.array(self.app, mask=absent)),
            "confidence": pa.array(self.confidence, mask=absent),
            "by_context": pa.array(self.by_context, mask=absent),
        }


def without_covers(flows: pa.Table, cover_names: Collection[str]) -> pa.Table:
    """A cover name of Encrypted Client Hello tells as little as no name."""
    names = flows["server_name"]
    is_cover = pc.is_in(names, pa.array([name.lower() for name in cover_names], pa.string()))
    place = flows.column_names.index("server_name")
    return flows.set_column(place, "server_name", pc.if_else(is_cover, None, names))


def answer_names(classes: Sequence[str]) -> pa.Array:
    return pa.array([*classes, UNKNOWN], pa.string())


def with_ranking(flows: pa.Table, classes: Sequence[str]) -> pa.Table:
    """Adds `ranking` to flows that have the network's columns of `predictions`."""
    scores = flows.select(ranking.RANKED_COLUMNS)
    return flows.append_column("ranking", ranking.packed(scores, answer_names(classes)))


def answer(flows: pa.Table, classes: Sequence[str]) -> Answers:
    """`flows` have FLOW_COLUMNS, `known_label` and `ranking`, each NULL where there is none.

    A flow's own label has no say in its answer. Clients and servers may be texts or digests.
    """
    names, count = answer_names(classes), len(flows)
    records = ranking.unpacked(flows["ranking"], names) if count else None
    shape = (count, 0 if records is None else records["own"].shape[1])
    answers = Answers(
        names,
        app=np.full(count, NO_CLASS, np.int32),
        confidence=np.zeros(count, np.float32),
        by_context=np.zeros(count, bool),
        rivals=np.full(shape, NO_CLASS, np.int16),
        rival_probabilities=np.zeros(shape, np.float32),
        is_checked=np.zeros(count, bool),
    )
    if records is None:
        return answers
    sensors, clients = numbers(flows["sensor"]), numbers(flows["client"])
    is_labelled = flags(flows["known_label"].is_valid())
    labels = numbers(flows["known_label"], names)
    labels = np.where(is_labelled & (labels == NO_CLASS), len(classes), labels)
    is_named = flags(flows["server_name"].is_valid())
    addresses = numbers(flows["server_ip"])
    servers = server_numbers(flows)
    by_server = server_classes(addresses, clients, labels, is_named & ~is_labelled)
    times = flows["start_time"].cast(pa.int64()).to_numpy()
    timeline = Timeline.of(clients, times // 10**6, NEIGHBOUR_SECONDS)

    groups = sensors * (len(_CROWDS) + 1) + _crowding(timeline, clients)
    # In order of client and time, so that a flow's neighbours are near it in memory too.
    scored = timeline.order[flags(flows["ranking"].is_valid())[timeline.order]]
    scored = scored[np.argsort(groups[scored].astype(np.uint16), kind="stable")]
    for rows in filter(len, np.split(scored, np.flatnonzero(np.diff(groups[scored])) + 1)):
        company = Company.of(clients[rows], times[rows], servers[rows], NEIGHBOUR_SECONDS)
        ranked = records.take(rows)
        candidates, own = ranked["candidates"].astype(np.int32), ranked["own"].copy()
        weighed = beliefs.weigh(
            company, candidates, own, labels[rows], by_server[rows], len(classes)
        )
        _note(answers, rows, candidates, weighed, ranked["alone"])

    has_no_start = flags(pc.equal(flows["unscorable"], "no_start"))
    if has_no_start.any():
        apps = np.where(is_labelled, labels, answers.app)
        sure = np.where(is_labelled, 1, answers.confidence)
        borrowed, trust = borrow_apps(timeline, clients, addresses, apps, sure)
        takes = has_no_start & (borrowed != NO_CLASS)
        answers.app[takes], answers.confidence[takes] = borrowed[takes], trust[takes]
        answers.by_context[takes] = True
        answers.is_checked[takes] = np.isin(borrowed[takes], answers.app[answers.is_checked])
    return answers


def _crowding(timeline: Timeline, clients: np.ndarray) -> np.ndarray:
    """Behind a NAT every app is in use, so such addresses are fitted apart. 0 with no client."""
    neighbours = timeline.total(np.ones(len(clients), np.int64))
    usual = np.bincount(clients + 1, neighbours + 1) / np.maximum(np.bincount(clients + 1), 1)
    usual[0] = 0
    return np.digitize(usual, _CROWDS)[clients + 1]


def _note(
    answers: Answers,
    rows: np.ndarray,
    candidates: np.ndarray,
    weighed: beliefs.Beliefs,
    alone: np.ndarray,
) -> None:
    unknown, flows = len(answers.names) - 1, np.arange(len(rows))
    apps = np.column_stack([candidates, np.full(len(rows), unknown, np.int32)])
    chances = weighed.probabilities
    best = np.where(weighed.is_weighed, chances.argmax(1), -1 * (alone == unknown))
    app = answers.app[rows] = apps[flows, best]
    answers.confidence[rows], answers.by_context[rows] = chances[flows, best], app != alone
    chances[flows, best] = 0
    answers.rivals[rows], answers.rival_probabilities[rows] = apps, chances
    answers.is_checked[rows] = np.append(weighed.is_checked, weighed.is_checked.any())[app]
