"""Whether an app is in use around a flow, from the votes of the flow's neighbours.

With `support` the neighbours' votes for a class, and `usual` its median around the class's own
flows,

    presence = min(support / (usual / 2), 1) ** 2
    lift     = (1 - floor) * presence / chance + floor

`chance` is the mean presence around any flow, so the lift is a likelihood ratio with mean 1. The
`floor` is the share of the class's flows that come with no company, fitted by maximum likelihood.
Where neighbours say nothing, the floor is 1 and so is every lift.
"""

from dataclasses import dataclass

import numpy as np

from flowdrift.policy.context.timeline import NO_CLASS, Timeline

_FLOORS = np.array([0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8, 1], np.float32)
SILENT_FROM = 0.7
"""With a floor above this, neighbours tell next to nothing of a class."""
_LEAST_USUAL = 0.5
_PRIOR_FLOWS = 50  # each class's floor is fitted as if it also had this many average flows
_LEAST_GAIN = 0.02  # mean log lift; chance alone gives less
_PROBES = 4000
_RAREST = 0.005  # what those probes can still tell from nothing
_EVEN_CHANCE = 1 / 6  # the most that even classes are taken to have, however few they are
_FITTED_FLOWS = 100_000


@dataclass(frozen=True)
class Company:
    """Some flows' neighbours."""

    timeline: Timeline
    shares: np.ndarray
    """Each flow's part of a vote: a client's flows to one server err alike, and share one."""
    lots: np.ndarray
    """A number from 0 to 1 for each flow, by which samples are drawn."""

    @classmethod
    def of(
        cls, clients: np.ndarray, microseconds: np.ndarray, servers: np.ndarray, within: int
    ) -> "Company":
        timeline = Timeline.of(clients, microseconds // 10**6, within)
        mixed = microseconds.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        lots = (mixed >> np.uint64(40)).astype(np.float32) / 2**24
        return cls(timeline, 1 / (1 + timeline.sums(servers, None, servers)), lots)

    def sample(self, among: np.ndarray, size: int) -> np.ndarray:
        return among & (self.lots * among.sum() <= size)


class Presence:
    """One witness, fitted: each flow gives `votes` to the classes `voted`.

    `members` has the class that a flow is known or sure to have, or NO_CLASS. `chance` is measured
    around the flows `among`.
    """

    def __init__(
        self,
        company: Company,
        voted: np.ndarray,
        votes: np.ndarray,
        members: np.ndarray,
        among: np.ndarray,
        classes: int,
    ) -> None:
        self._timeline, self._voted = company.timeline, voted
        self._votes = votes.reshape(len(votes), -1) * company.shares[:, None]
        fitted = company.sample(members != NO_CLASS, _FITTED_FLOWS)
        members = members[fitted]
        support = self._support(members, fitted)
        # A last entry serves NO_CLASS.
        self._enough = np.maximum(_medians(support, members, classes + 1), _LEAST_USUAL) / 2

        probes = company.sample(among, _PROBES)
        every = np.arange(classes + 1, dtype=np.int32)
        around = self.presence(np.broadcast_to(every, (probes.sum(), classes + 1)), probes)
        self.chance = np.maximum(around.sum(0, float) / max(len(around), 1), _RAREST).astype("f4")

        lifts = _saturated(support, self._enough[members]) / self.chance[members]
        self.floor = _best_floors(lifts, members, classes + 1)

    def presence(self, asked: np.ndarray, at: np.ndarray | None = None) -> np.ndarray:
        return _saturated(self._support(asked, at), self._enough[asked])

    def lift(self, asked: np.ndarray, credit: np.ndarray | float = 1) -> np.ndarray:
        """With no `credit` for a class, its presence lifts nothing, and only its absence counts."""
        # Training draws classes evenly, so the network already takes none for rarer than this.
        chance = np.maximum(self.chance, min(2 / len(self.chance), _EVEN_CHANCE))
        slope = (1 - self.floor) / chance**credit
        return slope[asked] * self.presence(asked) + self.floor[asked]

    def _support(self, asked: np.ndarray, at: np.ndarray | None) -> np.ndarray:
        return self._timeline.sums(self._voted, self._votes, asked, at)


def _saturated(support: np.ndarray, enough: np.ndarray) -> np.ndarray:
    return np.square(np.minimum(support / enough, 1))


def _medians(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """0 for an empty group."""
    sizes = np.bincount(groups, minlength=count)
    ordered = np.append(values[np.lexsort((values, groups))], np.float32(0))
    return ordered[np.where(sizes, sizes.cumsum() - (sizes + 1) // 2, -1)]


def _best_floors(lifts: np.ndarray, members: np.ndarray, count: int) -> np.ndarray:
    gains = np.array(
        [np.bincount(members, np.log((1 - floor) * lifts + floor), count) for floor in _FLOORS]
    )
    average = gains.sum(1, keepdims=True) / max(len(members), 1)
    gains = gains + _PRIOR_FLOWS * average
    flows = np.bincount(members, minlength=count) + _PRIOR_FLOWS
    return np.where(gains.max(0) > _LEAST_GAIN * flows, _FLOORS[gains.argmax(0)], np.float32(1))
