"""The detectors that ours is compared with. Each watches the confidence of each predicted class."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
from scipy import stats

from flowdrift.policy.drift.history import VerdictRow
from flowdrift.policy.drift.state import DRIFTED
from flowdrift.settings.drift import DriftSettings

_MOST_FLOWS = 5000  # of one class and day
_ADWIN_DEFAULT = 0.002
_ADWIN_DELTAS = (0.9, 0.1, _ADWIN_DEFAULT, 1e-4, 1e-6, 1e-9, 1e-13, 1e-20, 1e-30, 1e-50, 1e-100)


@dataclass(frozen=True)
class Peer:
    name: str
    alarms: set[tuple[str, date]]
    """The classes and days that it flags at its own threshold."""
    strengths: dict[tuple[str, date], float]
    """Higher is more alarming, so that any other threshold can be tried."""


def paper(verdicts: list[VerdictRow], reference: pa.Table, settings: DriftSettings) -> Peer:
    """Its other thresholds are set for each class, as multiples of its points in the reference."""
    usual: dict[str, float] = defaultdict(lambda: 1.0)
    for (label, _), confidences in _streams(reference, most=len(reference)).items():
        usual[label] += sum(b.points * (confidences < b.below).sum() for b in settings.bands)
    windows = [row for row in verdicts if row["label"] is not None]
    strengths: dict[tuple[str, date], float] = defaultdict(float)
    for row in windows:
        key = row["label"], row["day"]
        strengths[key] = max(strengths[key], row["score"] / usual[row["label"]])
    alarms = {(row["label"], row["day"]) for row in windows if row["state"] in DRIFTED}
    return Peer("paper's rule", alarms, strengths)


def ks_test(reference: pa.Table, later: pa.Table, settings: DriftSettings) -> Peer:
    """One-sided: only a fall in confidence counts."""
    before = _by_class(reference)
    alarms, strengths = set(), {}
    for (label, day), now in _streams(later).items():
        if label in before:
            m, n = len(now), len(before[label])
            distance = stats.ks_2samp(now, before[label], "greater", "asymp").statistic
            # Minus the logarithm of the asymptotic p-value, which itself would underflow.
            strengths[label, day] = 2 * distance**2 * m * n / (m + n)
            if strengths[label, day] > -np.log(settings.false_alarm_rate):
                alarms.add((label, day))
    return Peer("Kolmogorov-Smirnov", alarms, strengths)


def adwin(reference: pa.Table, later: pa.Table) -> Peer:
    """Reads the reference and then each day, in time order. Only a fall counts."""
    from river.drift import ADWIN

    before, streams = _by_class(reference), _streams(later)
    strengths: dict[tuple[str, date], float] = {}
    for delta in _ADWIN_DELTAS:
        detectors: dict[str, ADWIN] = {}
        for (label, day), confidences in streams.items():
            if label not in detectors:
                detectors[label] = ADWIN(delta=delta)
                for confidence in before.get(label, []):
                    detectors[label].update(confidence)
            detector = detectors[label]
            for confidence in confidences.tolist():
                mean = detector.estimation
                detector.update(confidence)
                if detector.drift_detected and detector.estimation < mean:
                    strengths[label, day] = -np.log(delta)
    alarms = {key for key, strength in strengths.items() if strength >= -np.log(_ADWIN_DEFAULT)}
    return Peer("ADWIN", alarms, strengths)


def _streams(scored: pa.Table, most: int = _MOST_FLOWS) -> dict[tuple[str, date], np.ndarray]:
    """Confidences by class and day, in time order, thinned evenly to at most `most`."""
    ordered = scored.select(["best_label", "day", "start_time", "confidence"]).sort_by("start_time")
    groups = ordered.group_by(["best_label", "day"], use_threads=False)
    streams = groups.aggregate([("confidence", "list")]).sort_by("day")
    keys = zip(streams["best_label"].to_pylist(), streams["day"].to_pylist(), strict=True)
    return {
        key: values.values.to_numpy()[:: -(-len(values) // most)]
        for key, values in zip(keys, streams["confidence_list"], strict=True)
    }


def _by_class(scored: pa.Table) -> dict[str, np.ndarray]:
    parts = defaultdict(list)
    for (label, _), confidences in _streams(scored).items():
        parts[label].append(confidences)
    return {label: np.concatenate(values) for label, values in parts.items()}
