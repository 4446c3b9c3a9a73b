"""Scores drift detectors against the truth: how far each class's recall really fell each day.

All watch the same frozen model, with the same reference flows. Ours also sees the labels of name
rules, where there are any.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.backtest.detectors import peers
from flowdrift.backtest.detectors.counts import confidence_counts, evidence_counts
from flowdrift.policy.drift.days import Judge
from flowdrift.policy.drift.history import VerdictRow
from flowdrift.policy.drift.state import DRIFTED, State
from flowdrift.policy.learning.holdout import is_held_out
from flowdrift.settings.drift import DriftSettings, InferSettings
from flowdrift.tables.classification import UNKNOWN

ClassDay = tuple[str, date]

DRIFTED_FALL = 0.10
HEALTHY_FALL = 0.02
_MIN_FLOWS = 30


@dataclass(frozen=True)
class DetectorReport:
    rows: list[dict[str, Any]]
    """One for each detector and threshold."""
    notes: list[str]


@dataclass(frozen=True)
class Truth:
    days: list[date]
    healthy: list[ClassDay]
    onsets: dict[str, date]
    """The first day on which each drifted class had lost DRIFTED_FALL of recall."""

    def score(self, alarms: Collection[ClassDay]) -> dict[str, Any]:
        delays = []
        for label, onset in self.onsets.items():
            later = self.days[self.days.index(onset) :]
            delays += [n for n, day in enumerate(later) if (label, day) in alarms][:1]
        found = sum(delay < 2 for delay in delays)
        return {
            "false_alarms": self.false_alarms(alarms),
            "drifted": len(self.onsets),
            "found_in_two_days": found,
            "missed": len(self.onsets) - found,
            "mean_delay_days": float(np.mean(delays)) if delays else None,
        }

    def false_alarms(self, alarms: Collection[ClassDay]) -> float | None:
        return float(np.mean([key in alarms for key in self.healthy])) if self.healthy else None

    def matched(self, strengths: Mapping[ClassDay, float], rate: float) -> set[ClassDay]:
        """The alarms at the lowest threshold that gives at most this rate of false ones."""
        healthy = sorted((strengths.get(key, 0.0) for key in self.healthy), reverse=True)
        threshold = [*healthy, 0.0][round(rate * len(healthy))]
        return {key for key, strength in strengths.items() if strength > threshold}


def score_detectors(
    scored: pa.Table,
    reference_days: Sequence[date],
    drift: DriftSettings,
    infer: InferSettings,
    *,
    baseline: pa.Table | None = None,
    knows_background: bool = False,
) -> DetectorReport:
    """`scored` is `predictions` rows with their `truth`, from a model of `reference_days`.

    Recall falls from that of `baseline`, by default the held-out flows of those days, and only
    later days than the baseline's are scored.
    """
    learned = scored.filter(pc.field("day").isin(list(reference_days)))
    reference = held_out_flows(learned)
    later = scored.filter(pc.field("day") > max(reference_days))
    if not (reference.num_rows and later.num_rows):
        return DetectorReport([], ["Detectors need held-out clients, and days after training."])
    classes = sorted(set(pc.unique(learned["truth"]).to_pylist()) - {None, UNKNOWN})
    baseline = reference if baseline is None else baseline
    truth = _truth(baseline, later.filter(pc.field("day") > pc.max(baseline["day"])))

    by_rule = {
        rule: replay(
            reference,
            later,
            classes,
            drift.model_copy(update={"rule": rule}),
            infer,
            knows_background,
        )
        for rule in ("calibrated", "paper")
    }
    ours = _alarms(by_rule["calibrated"], DRIFTED)
    rows = [
        {"detector": "flowdrift", "threshold": "mild or severe"} | truth.score(ours),
        {"detector": "flowdrift", "threshold": "severe"}
        | truth.score(_alarms(by_rule["calibrated"], [State.SEVERE])),
    ]
    others = [
        peers.paper(by_rule["paper"], reference, drift),
        peers.ks_test(reference, later, drift),
    ]
    notes = []
    try:
        others.append(peers.adwin(reference, later))
    except ModuleNotFoundError:
        notes.append("ADWIN is left out. It needs river: pip install 'flowdrift[peers]'.")
    for peer in others:
        matched = truth.matched(peer.strengths, truth.false_alarms(ours) or 0)
        for threshold, alarms in (("its own", peer.alarms), ("same false alarms", matched)):
            rows.append({"detector": peer.name, "threshold": threshold} | truth.score(alarms))
    return DetectorReport(rows, notes)


def held_out_flows(scored: pa.Table) -> pa.Table:
    keys = pc.coalesce(scored["client"].cast(pa.string()), scored["flow_id"].cast(pa.string()))
    held_out = [key for key in pc.unique(keys).to_pylist() if is_held_out(key)]
    return scored.filter(pc.is_in(keys, pa.array(held_out, pa.string())))


def replay(
    reference: pa.Table,
    later: pa.Table,
    classes: Sequence[str],
    drift: DriftSettings,
    infer: InferSettings,
    knows_background: bool = False,
) -> list[VerdictRow]:
    """The `drift_windows` rows that `infer` and `drift-window` would make of these flows."""
    last_day = pc.max(reference["day"]).as_py()
    as_one_day = reference.drop_columns("day").append_column(
        "day", pa.repeat(last_day, len(reference))
    )
    judge = Judge(
        model_id="replayed",
        classes=classes,
        last_learned_day=last_day,
        settings=drift,
        held_out=evidence_counts(as_one_day, drift, infer, knows_background),
        evidence=evidence_counts(later, drift, infer, knows_background),
        confidence=confidence_counts(later, infer),
    )
    return [row for day in sorted(pc.unique(later["day"]).to_pylist()) for row in judge.judge(day)]


def _alarms(verdicts: list[VerdictRow], states: Collection[State]) -> set[ClassDay]:
    return {(row["label"], row["day"]) for row in verdicts if row["state"] in states}


def _truth(baseline: pa.Table, later: pa.Table) -> Truth:
    before = {row["truth"]: row["right_mean"] for row in _recalls(baseline, ["truth"])}
    healthy: list[ClassDay] = []
    onsets: dict[str, date] = {}
    for row in sorted(_recalls(later, ["truth", "day"]), key=lambda row: row["day"]):
        if row["truth"] in before:
            fall = before[row["truth"]] - row["right_mean"]
            if fall < HEALTHY_FALL:
                healthy.append((row["truth"], row["day"]))
            elif fall >= DRIFTED_FALL:
                onsets.setdefault(row["truth"], row["day"])
    return Truth(sorted(pc.unique(later["day"]).to_pylist()), healthy, onsets)


def _recalls(scored: pa.Table, keys: list[str]) -> list[dict[str, Any]]:
    """Among background, a flow that is answered `unknown` is lost too."""
    apps = scored.filter(pc.field("truth") != UNKNOWN)
    answers = apps[
        "label" if len(apps) + scored["truth"].null_count < len(scored) else "best_label"
    ]
    right = apps.select(keys).append_column("right", pc.equal(apps["truth"], answers))
    recalls = right.group_by(keys).aggregate([("right", "mean"), ("right", "count")])
    return recalls.filter(pc.field("right_count") >= _MIN_FLOWS).to_pylist()
