"""An app for flows whose start was not captured, and which no network can score.

Such a flow takes the app on which other flows all agree: the same client's to the same address,
else anyone's to that address, else its neighbours'. How far each kind of agreement can be trusted
is measured on the flows that have an app, each left out in turn.
"""

from collections.abc import Iterator

import numpy as np

from flowdrift.policy.context.timeline import NO_CLASS, Timeline

_CLEAR = 0.9
_FEWEST_AGREEING = (1, 5, 5)


def borrow_apps(
    timeline: Timeline,
    clients: np.ndarray,
    servers: np.ndarray,
    apps: np.ndarray,
    confidence: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For each flow with no app yet, one and its confidence where that is clear; else NO_CLASS."""
    borrowed, trust = np.full(len(apps), NO_CLASS), np.zeros(len(apps), np.float32)
    has_app = apps != NO_CLASS
    companies = _companies(timeline, clients, servers, apps)
    for (flows, agreed), fewest in zip(companies, _FEWEST_AGREEING, strict=True):
        speaks = (flows >= fewest) & (agreed != NO_CLASS)
        tested, size = speaks & has_app, apps.max() + 2
        right = np.bincount(agreed[tested], (confidence * (agreed == apps))[tested], size)
        # By class, since a busy background is agreed on easily. One error is assumed.
        accuracy = right / (np.bincount(agreed[tested], minlength=size) + 1)
        takes = speaks & ~has_app & (borrowed == NO_CLASS) & (accuracy[agreed] >= _CLEAR)
        borrowed[takes], trust[takes] = agreed[takes], accuracy[agreed[takes]]
    return borrowed, trust


def _companies(
    timeline: Timeline, clients: np.ndarray, servers: np.ndarray, apps: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each kind of company: how many of it have an app, and the app if they all have one."""
    has_app = apps != NO_CLASS
    # All are equal where their variance is 0, which sums tell without a table of flows by classes.
    moments = [has_app * apps.astype(float) ** power for power in range(3)]
    pairs = np.unique(clients.astype(np.int64) << 32 | servers + 1, return_inverse=True)[1]
    for groups in (np.where((clients < 0) | (servers < 0), -1, pairs), servers):
        yield _agreement(
            *((np.bincount(groups + 1, m)[groups + 1] - m) * (groups >= 0) for m in moments)
        )
    yield _agreement(*map(timeline.total, moments))


def _agreement(
    flows: np.ndarray, sums: np.ndarray, squares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    mean = (sums / np.maximum(flows, 1)).round().astype(np.int64)
    return flows, np.where((sums == flows * mean) & (squares == flows * mean**2), mean, NO_CLASS)
