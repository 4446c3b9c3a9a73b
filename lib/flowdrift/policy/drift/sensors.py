"""Like with like: each sensor's traffic is held against that sensor's own past.

Sensors see different traffic, so one that joins, leaves or grows would move every pooled rate.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

import numpy as np

from flowdrift.policy.drift.history import History
from flowdrift.policy.drift.witnesses import Evidence
from flowdrift.settings.drift import DriftSettings

_CLASSES_WORTH = 10  # a sensor's own reference needs this many times a class's `min_flows`
_MOST_WEIGHT = 10


def established(held_out: Evidence, settings: DriftSettings) -> set[str]:
    """The sensors that the model's own reference speaks for."""
    return {s for s, flows in held_out.flows_by_sensor().items() if flows >= settings.min_flows}


@dataclass(frozen=True)
class Newcomers:
    """Sensors that the model's reference lacks. Their first days become their reference."""

    first_days: Mapping[str, Mapping[date, int]]
    """The flows of each on its first `reference_days` days."""
    settings: DriftSettings

    @classmethod
    def among(cls, evidence: Evidence, held_out: Evidence, settings: DriftSettings) -> "Newcomers":
        first_days: dict[str, dict[date, int]] = {}
        # With no reference at all, every sensor is new, and the model's first days serve for all.
        if known := established(held_out, settings):
            for (day, sensor), flows in sorted(evidence.flows_by_day_and_sensor().items()):
                if sensor not in known:
                    own = first_days.setdefault(sensor, {})
                    own |= {day: flows} if len(own) < settings.reference_days else {}
        return cls(first_days, settings)

    def on(self, day: date) -> list[str]:
        return [sensor for sensor, days in self.first_days.items() if day in days]

    def without_reference(self, day: date, history: History) -> list[str]:
        """Those that cannot be judged yet in a window that opens on this day."""

        def is_ready(sensor: str, days: Mapping[date, int]) -> bool:
            past = [earlier for earlier in days if earlier < day]
            flows = sum(days[d] for d in past if sensor not in history.faulty.get(d, ()))
            is_complete = len(past) == self.settings.reference_days
            return is_complete or flows >= _CLASSES_WORTH * self.settings.min_flows

        return [sensor for sensor, days in self.first_days.items() if not is_ready(sensor, days)]


def in_the_mix_of(window: Evidence, reference: Evidence) -> Evidence:
    """The reference, with each sensor weighted to its share of the window's flows.

    This is direct standardisation. The weights are scaled to Kish's effective sample size.
    """
    now, before = window.flows_by_sensor(), reference.flows_by_sensor()
    if len(before) < 2 or before.keys().isdisjoint(now):
        return reference
    flows = np.array(list(before.values()), float)
    wanted = np.array([now.get(sensor, 0) for sensor in before], float)
    weights = np.minimum(wanted / flows * flows[wanted > 0].sum() / wanted.sum(), _MOST_WEIGHT)
    weights *= (weights @ flows) / (weights**2 @ flows)
    return Evidence(reference.rows, dict(zip(before, weights.tolist(), strict=True)))
