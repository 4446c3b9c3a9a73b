"""The network's probabilities for each flow, weighed by what is in use around it.

Two witnesses speak: the labels of the flow's neighbours, and then their answers. `unknown` is
never lifted, so it wins where the likeliest classes are absent.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from flowdrift.policy.context.presence import SILENT_FROM, Company, Presence
from flowdrift.policy.context.servers import SERVER_WEIGHT
from flowdrift.policy.context.timeline import NO_CLASS

_CERTAIN = 0.99
_IN_USE = 5
_SURE = 0.9
_ROUNDS = 3
# No label measures the network on these flows, so it is always tempered.
_TEMPERATURES = (1.5, 2, 3)
_UNKNOWN_ODDS = (1, 1 / 4, 1 / 16, 1 / 64)
_CLEAR_GAIN = 10  # of log likelihood
_FITTED_FLOWS = 20_000


@dataclass(frozen=True)
class Beliefs:
    probabilities: np.ndarray
    """[flow, candidate], with `unknown` last."""
    is_weighed: np.ndarray
    """[flow]: whether its surroundings had anything to say."""
    is_checked: np.ndarray
    """[class]: whether labels tell where it is in use, which bounds the errors."""


def label_presence(
    company: Company, labels: np.ndarray, certain: np.ndarray, classes: int
) -> Presence:
    """`labels` are class numbers: `classes` for one that the model lacks, NO_CLASS for none.

    `certain` has the network's certain answers. They show an app that comes with no label, as
    where some of its clients hide their server names.
    """
    is_open, known = labels == NO_CLASS, np.where(labels < classes, labels, NO_CLASS)
    members = np.where(is_open, certain, known)
    presence = Presence(company, known, np.ones(len(known), np.float32), members, is_open, classes)
    labelled, seen = (
        np.bincount(each[each >= 0], minlength=classes + 1) for each in (known, members)
    )
    presence.floor[(labelled == 0) & (seen >= _IN_USE)] = 1  # an app that has no rule
    return presence


def certain_answers(candidates: np.ndarray, own: np.ndarray) -> np.ndarray:
    return np.where(own[:, 0] > _CERTAIN, candidates[:, 0], NO_CLASS)


def weigh(
    company: Company,
    candidates: np.ndarray,
    own: np.ndarray,
    labels: np.ndarray,
    by_server: np.ndarray,
    classes: int,
) -> Beliefs:
    """`own` has a column for each of a flow's `candidates`, and a last one for `unknown`.

    `by_server` is the class that a flow's server is known for, or NO_CLASS.
    """
    is_open = labels == NO_CLASS
    by_labels = label_presence(company, labels, certain_answers(candidates, own), classes)
    from_labels = by_labels.lift(candidates)
    from_labels[candidates == by_server[:, None]] *= SERVER_WEIGHT
    lift = from_labels
    voted = np.where(is_open[:, None], candidates, NO_CLASS)
    voted[:, 0] = np.where(is_open | (labels == classes), voted[:, 0], labels)
    for _ in range(_ROUNDS):
        beliefs = _lifted(own, lift)[:, :-1]
        beliefs[~is_open] = 1
        members = ((voted + 1) * (beliefs > _SURE)).max(1) - 1
        # The fourth power lets only sure answers count.
        by_answers = Presence(company, voted, np.square(beliefs**2), members, is_open, classes)
        # Where labels have already shown the app to be there, answers can only count against it.
        lift = from_labels * by_answers.lift(candidates, credit=by_labels.floor)

    fitted = company.sample(is_open, _FITTED_FLOWS)
    is_checked = by_labels.floor[:classes] < SILENT_FROM
    outside = from_labels if is_checked.any() else lift
    sample, outside = own[fitted].astype(float), outside[fitted]
    # A reject threshold is no probability, and a drifted network is too sure.
    odds = _likeliest(_UNKNOWN_ODDS, lambda odds: _adjusted(sample, 1, odds), outside)
    temperature = _likeliest(_TEMPERATURES, lambda t: _adjusted(sample, t, odds), outside)
    beliefs = _lifted(_adjusted(own, temperature, odds), lift)
    return Beliefs(beliefs, (lift != 1).any(1), is_checked)


def _lifted(own: np.ndarray, lift: np.ndarray) -> np.ndarray:
    beliefs = own.copy()
    beliefs[:, :-1] *= lift
    return beliefs / np.einsum("ij->i", beliefs)[:, None]


def _adjusted(own: np.ndarray, temperature: float, unknown_odds: float) -> np.ndarray:
    adjusted = own.copy()
    adjusted[:, -1] *= unknown_odds
    return adjusted ** (1 / temperature)


def _likeliest(
    values: Sequence[float], adjusted: Callable[[float], np.ndarray], lift: np.ndarray
) -> float:
    """The value with which the network best foresees its flows' company. That takes no label.

    The first value stands unless another is clearly better.
    """
    fits = []
    for own in map(adjusted, values):
        fits.append(np.log(((own[:, :-1] * lift).sum(1) + own[:, -1]) / own.sum(1)).sum())
    return values[int(np.argmax(fits))] if max(fits) > fits[0] + _CLEAR_GAIN else values[0]
