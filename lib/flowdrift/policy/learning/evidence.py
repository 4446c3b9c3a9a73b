"""What a flow's surroundings say about its class, as a weight for each class.

An app opens many connections at once, and an update changes only some of them. The *lift* of a
class is how much likelier it is among the client's other flows than anywhere.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from flowdrift.policy.context.timeline import NO_CLASS, Timeline

SURE = 0.9
LIKELY = 0.6
_PRIOR_VOTES = 0.001
_FLOORS = np.array([0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0], np.float32)
_LEAST_STRENGTH = 0.1
_DECISIVE = 1.0
_OUTVOTED = 4
_LEAST_STANDARD_ERRORS = 4


@dataclass(frozen=True)
class Lift:
    own: np.ndarray
    """[flow, class]: the weight that a class has on top of `base`."""
    base: np.ndarray
    alone: np.ndarray
    """[class]: further weight in any company, for a class whose flows often come by themselves."""
    strength: float
    """Mean log lift of the class that a sure flow has. 0 where neighbours say nothing."""


def neighbour_votes(
    clients: np.ndarray, seconds: np.ndarray, votes: np.ndarray, classes: int, within: int
) -> np.ndarray:
    """[flow, class]: the votes of the same client's other flows. A client below 0 is unknown."""
    every = np.broadcast_to(np.arange(classes, dtype=np.int32), (len(votes), classes))
    return Timeline.of(clients, seconds, within).sums(votes, None, every)


def client_lift(neighbours: np.ndarray, votes: np.ndarray) -> Lift:
    """Fits, with no label, how far neighbours can be trusted; if not at all, every weight is 1."""
    return _lift(neighbours, votes, votes[votes != NO_CLASS])


def wary_lift(neighbours: np.ndarray, votes: np.ndarray, best: np.ndarray) -> Lift:
    """For the votes of a model that has not met these flows. The last class is `unknown`.

    A few flows of a new app pass for a known one, and would vouch for the rest. So a class counts
    for less where it has fewer votes than is usual for it, or far fewer than `unknown`. And against
    the share of all `best` answers, a class that soaks up unsure flows is discounted.
    """
    lift = client_lift(neighbours, votes)
    if lift.strength < _DECISIVE:
        return lift  # in a crowd, the bias of those corrections would outweigh the evidence
    voters = np.flatnonzero(votes != NO_CLASS)
    company = pd.Series(neighbours[voters, votes[voters]]).groupby(votes[voters]).median()
    usual = company.reindex(range(neighbours.shape[1] - 1), fill_value=1).clip(lower=1)
    counts = neighbours.astype(np.float32)
    known, unknown = counts[:, :-1], counts[:, -1:]
    known *= np.minimum(known / np.maximum(usual.to_numpy(np.float32), unknown / _OUTVOTED), 1)
    return _lift(counts, votes, best)


def _lift(neighbours: np.ndarray, votes: np.ndarray, everywhere: np.ndarray) -> Lift:
    classes = neighbours.shape[1]
    counts = np.bincount(everywhere, minlength=classes) + 1
    share = (counts / counts.sum()).astype(np.float32)
    total = (neighbours.sum(1) + _PRIOR_VOTES).astype(np.float32)
    own = neighbours.astype(np.float32) / total[:, None] / share
    base = _PRIOR_VOTES / total

    tested = np.flatnonzero((votes != NO_CLASS) & (total > 1))
    if len(tested) > 1:
        lifts = own[tested, votes[tested], None] + base[tested, None]
        gains = np.log((1 - _FLOORS) * lifts + _FLOORS)
        fitted = gains.mean(0).argmax()
        strength = float(gains[:, fitted].mean())
        error = gains[:, fitted].std() / np.sqrt(len(tested))
        if strength >= max(_LEAST_STRENGTH, _LEAST_STANDARD_ERRORS * error):
            # An app that opens one connection at a time has no neighbours to speak for it. Under
            # the common floor that would count against it, and each night would wear it away.
            by_class = np.zeros((classes, len(_FLOORS)))
            np.add.at(by_class, votes[tested], gains)
            floor, floors = _FLOORS[fitted], _FLOORS[np.maximum(by_class.argmax(1), fitted)]
            return Lift(own * (1 - floors), base * (1 - floor) + floor, floors - floor, strength)
    return Lift(np.zeros_like(own), np.ones_like(base), np.zeros_like(share), 0.0)
