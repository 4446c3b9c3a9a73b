"""What name rules say of the unlabelled flows around them.

Rules name a few of an app's servers, and so show when it is in use. A kind of flow that only comes
with the app is the app's, though no rule names its server. One that also comes where the app is
absent is background. The model's own answers give no weight here, so its errors do not feed back.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy.context.answers import NEIGHBOUR_SECONDS
from flowdrift.policy.context.beliefs import label_presence
from flowdrift.policy.context.presence import SILENT_FROM, Company, Presence
from flowdrift.policy.context.servers import server_numbers
from flowdrift.policy.context.timeline import NO_CLASS, flags, numbers

LEAST_WEIGHT = 0.03
"""For a class that is absent, beside 1 for `unknown`."""
# A network can learn by heart that a rare flow once came with an app, so `unknown` gets a start.
_BACKGROUND_ODDS = 1.4
_FEWEST_UNLABELLED = 100
_RELIABLE_FLOOR = 0.5


@dataclass(frozen=True)
class LabelledDay:
    """The flows of a day on which labels show where some classes are in use."""

    rows: np.ndarray
    presence: Presence
    is_open: np.ndarray
    """Unlabelled, and in company where a label could have shown."""
    is_named: np.ndarray

    def weights(self, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[open flow, class] weights and presence, and the classes for which those count."""
        every = np.broadcast_to(np.arange(classes), (self.is_open.sum(), classes))
        present, floors = self.presence.presence(every, self.is_open), self.presence.floor[:classes]
        # A name that no rule matches is none of the app's known servers. A hidden one may be.
        is_named = self.is_named[self.is_open, None]
        floor = np.where(is_named, np.float32(LEAST_WEIGHT), np.maximum(floors, LEAST_WEIGHT))
        lift = present / self.presence.chance[:classes] / _BACKGROUND_ODDS
        return (1 - floor) * lift + floor, present > 0, floors < SILENT_FROM

    def strays(self, answers: np.ndarray) -> np.ndarray:
        """Whether each answer names an app that is absent, and that labels seldom fail to show."""
        is_reliable = self.presence.floor[answers] <= _RELIABLE_FLOOR
        return (answers != NO_CLASS) & is_reliable & (self.presence.presence(answers) == 0)


def labelled_days(
    recent: pa.Table, classes: Sequence[str], certain: np.ndarray | None = None
) -> Iterator[LabelledDay]:
    """Each day is fitted apart, since an update may hide an app's names overnight.

    `certain` are the certain answers of a model that knows the background.
    """
    is_labelled = flags(recent["label"].is_valid())
    labels = numbers(recent["label"], pa.array(classes, pa.string()))
    labels = np.where(is_labelled & (labels == NO_CLASS), len(classes), labels)
    # People label some flows or some clients, which tells nothing of where an app is absent.
    labels[flags(pc.not_equal(recent["source"], "rule"))] = len(classes)
    has_no_rule = np.bincount(labels[labels >= 0], minlength=len(classes) + 1) == 0
    certain = np.full(len(recent), NO_CLASS) if certain is None else certain
    clients, servers, days = numbers(recent["client"]), server_numbers(recent), recent["day"]
    times = recent["start_time"].cast(pa.int64()).to_numpy()
    is_named = flags(recent["server_name"].is_valid())
    for day in pc.unique(days):
        rows = np.flatnonzero(flags(pc.equal(days, day)))
        if (~is_labelled[rows]).sum() < _FEWEST_UNLABELLED:
            continue
        company = Company.of(clients[rows], times[rows], servers[rows], NEIGHBOUR_SECONDS)
        presence = label_presence(company, labels[rows], certain[rows], len(classes))
        presence.floor[has_no_rule] = 1
        if (presence.floor[:-1] < SILENT_FROM).any():
            is_open, named = ~is_labelled[rows], is_named[rows]
            if named.any():  # a client that hides all its names shows no app to be absent
                is_open &= named | (company.timeline.total(named | is_labelled[rows]) > 0)
            yield LabelledDay(rows, presence, is_open, named)
