"""One model's counts to rows of `drift_windows`, day after day. `backtest` runs this too."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from functools import cached_property
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy.drift import capture_fault, words
from flowdrift.policy.drift import rows as drift_rows
from flowdrift.policy.drift.accuracy import agreement, estimate_accuracy
from flowdrift.policy.drift.capture_fault import Counters
from flowdrift.policy.drift.classes import Reference, judge_classes, top_rivals
from flowdrift.policy.drift.history import History, VerdictRow
from flowdrift.policy.drift.paper_rule import PaperWindow, paper_windows
from flowdrift.policy.drift.sensors import Newcomers, in_the_mix_of
from flowdrift.policy.drift.state import DRIFTED, State
from flowdrift.policy.drift.whole_model import judge_model
from flowdrift.policy.drift.witnesses import Evidence, Witness
from flowdrift.settings.drift import DriftSettings

_DAY = timedelta(days=1)


def learned_days(first_day: date, last_day: date, settings: DriftSettings) -> list[date]:
    """The days whose held-out clients are a model's reference."""
    days = (last_day - n * _DAY for n in reversed(range(settings.reference_days)))
    return [day for day in days if day >= first_day]


def settling_days(last_day: date, settings: DriftSettings) -> list[date]:
    """A model's first days in service. Those found stable enlarge its reference."""
    return [last_day + (n + 1) * _DAY for n in range(settings.reference_days)]


def _is_in(column: str, values: Sequence[str | None]) -> pc.Expression:
    return pc.field(column).isin(pa.array(values, pa.string()))


@dataclass(kw_only=True)
class Judge:
    model_id: str
    classes: Sequence[str]
    last_learned_day: date
    settings: DriftSettings
    time_zone: str = "UTC"
    held_out: Evidence
    evidence: Evidence
    """Of the days to judge, the `max_window_days` before them, the settling days, and the first
    days of any new sensor."""
    confidence: pa.Table
    """`confidence_counts` of the days to judge; for the paper's rule, of all earlier days too."""
    counters: Mapping[date, Mapping[str, Counters]] = field(default_factory=dict)
    usual_counters: Mapping[str, Counters] = field(default_factory=dict)
    history: History = field(default_factory=History)
    """Each day that is judged is added to it, so judge days in order."""

    def judge(self, day: date) -> list[VerdictRow]:
        faults = self._faults(day)
        self.history.faulty[day] = list(faults)
        if faults and faults.keys() == self.counters[day].keys():
            verdict = {"state": State.CAPTURE_FAULT, "reason": words.fault_reason(faults)}
            rows = [verdict | {"label": label} for label in (None, *self.classes)]
        else:
            rows = self._by_paper(day) if self.settings.rule == "paper" else self._calibrated(day)
            rows.insert(0, self._whole_model(day, rows, faults))
        confidence = self._mean_confidence(day)
        self.history.verdicts[day] = [
            {
                "day": day,
                "model_id": self.model_id,
                "window_start": self._midnight(day),
                "window_end": self._midnight(day + _DAY),
                "rule": self.settings.rule,
                "since": None,
                "taken_by": [],
                "flows": 0,
                "mean_confidence": confidence.get(row["label"]),
                "faulty_sensors": list(faults),
            }
            | {k: None if isinstance(v, float) and math.isnan(v) else v for k, v in row.items()}
            for row in rows
        ]
        return self.history.verdicts[day]

    def _calibrated(self, day: date) -> list[VerdictRow]:
        """A class with too few flows is tried again over more days."""
        settings = self.settings
        oldest = day - (settings.max_window_days - 1) * _DAY
        days = [day, *(earlier for earlier in self.history.days_before(day) if earlier >= oldest)]
        rows: dict[str, VerdictRow] = {}
        for length, first in enumerate(days, start=1):
            window = self._window(days[:length])
            reference = self._reference(first, like=window)
            for verdict in judge_classes(window, reference, self.classes, settings):
                if length == 1 or rows.get(verdict.label, {}).get("state") is State.TOO_FEW_FLOWS:
                    since = self.history.since(day, verdict.label, verdict.state)
                    row = drift_rows.class_row(verdict, since, settings.min_flows)
                    rows[verdict.label] = row | {"window_start": self._midnight(first)}
            if all(row["state"] is not State.TOO_FEW_FLOWS for row in rows.values()):
                break
        return list(rows.values())

    def _by_paper(self, day: date) -> list[VerdictRow]:
        """The windows that close on this day, or on the days without flows just before it."""
        earlier = self.history.days_before(day)
        start, end = self._midnight(day), self._midnight(day + _DAY)
        reported = self._midnight(earlier[0] + _DAY) if earlier else start
        counts = self.confidence.filter(self.history.sound([day, *earlier]))
        windows = list(paper_windows(counts, self.settings))
        closing = [window for window in windows if reported < window.end <= end]

        # With no low-confidence flow there is no window, but an old verdict must not stay open.
        today = self.evidence.where(self.history.sound([day]))
        flows = today.tally(Witness.CONFIDENCE, self.classes).totals
        with_window = {window.label for window in windows if window.end > start}
        closing += [
            PaperWindow(label, start, end, 0, int(n), State.STABLE if n else State.TOO_FEW_FLOWS)
            for label, n in zip(self.classes, flows, strict=True)
            if label not in with_window
        ]
        rows = []
        for window in closing:
            since = self.history.since(day, window.label, window.state)
            rivals = top_rivals(today, Witness.CONFIDENCE, window.label) if since else ()
            rows.append(drift_rows.paper_row(window, since, rivals))
        return rows

    def _whole_model(
        self, day: date, class_rows: list[VerdictRow], faults: Mapping[str, str]
    ) -> VerdictRow:
        def labels(*states: State) -> set[str]:
            return {row["label"] for row in class_rows if row["state"] in states}

        today = self.evidence.where(self.history.sound([day]))
        window = today if self.settings.rule == "paper" else self._window([day])
        drifted = labels(*DRIFTED)
        verdict = judge_model(
            drifted=len(drifted),
            judged=len(drifted | set(self.classes) - labels(State.TOO_FEW_FLOWS)),
            window=window,
            reference=self._reference(day, like=window),
            classes=self.classes,
            settings=self.settings,
        )
        since = self.history.since(day, None, verdict.state)
        new = sorted(today.flows_by_sensor().keys() - window.flows_by_sensor().keys())
        measured = estimate_accuracy(today), agreement(today, Witness.RULES)
        return drift_rows.model_row(verdict, since, *measured, faults=faults, new_sensors=new)

    def _faults(self, day: date) -> dict[str, str]:
        """The faulty sensors, each with the counter that gives it away."""
        faults = {}
        anywhere = capture_fault.add_up(self.usual_counters.values())
        today = self.evidence.where(pc.field("day") == day)
        reference = None
        for sensor, now in sorted(self.counters.get(day, {}).items()):
            if sign := capture_fault.moved_counter(now, self.usual_counters.get(sensor, anywhere)):
                seen = today.where(pc.field("sensor") == sensor)
                reference = reference or self._reference(day)
                verdicts = judge_classes(seen, reference, self.classes, self.settings)
                if capture_fault.everything_shifted(verdicts, self.settings.levels.mild):
                    faults[sensor] = sign
        return faults

    @cached_property
    def _newcomers(self) -> Newcomers:
        return Newcomers.among(self.evidence, self.held_out, self.settings)

    def _window(self, days: Sequence[date]) -> Evidence:
        new = self._newcomers.without_reference(min(days), self.history)
        return self.evidence.where(self.history.sound(days) & ~_is_in("sensor", new))

    def _reference(self, before: date, like: Evidence | None = None) -> Reference:
        for_rates, for_shares = [self.held_out.rows], [self.held_out.rows]
        settling = settling_days(self.last_learned_day, self.settings)
        for day in self.history.days_before(before):
            joining = self._newcomers.on(day)
            if not (joining or day in settling):
                continue
            sound = self.history.sound([day])
            is_first = _is_in("sensor", self._newcomers.without_reference(day, self.history))
            if joining:
                for_rates.append(self.evidence.rows.filter(sound & is_first))
                for_shares.append(for_rates[-1])
            drifted = self.history.drifted(day)
            if None not in drifted:
                judged = sound & ~is_first
                rows = self.evidence.rows.filter(
                    judged if day in settling else judged & _is_in("sensor", joining)
                )
                for_rates.append(rows.filter(~_is_in("label", drifted)))
                for_shares += [] if drifted else [rows]
        parts = [Evidence(pa.concat_tables(p).combine_chunks()) for p in (for_rates, for_shares)]
        return Reference(*(in_the_mix_of(like, part) if like else part for part in parts))

    def _mean_confidence(self, day: date) -> dict[str | None, float]:
        counts = self.confidence.filter(self.history.sound([day]))
        return {
            row.get("label"): round(row["confidence_sum_sum"] / row["flows_sum"], 6)
            for keys in (["label"], [])
            for row in counts.group_by(keys)
            .aggregate([("confidence_sum", "sum"), ("flows", "sum")])
            .to_pylist()
            if row["flows_sum"]
        }

    def _midnight(self, day: date) -> datetime:
        return datetime.combine(day, time(), ZoneInfo(self.time_zone))
