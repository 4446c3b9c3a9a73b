"""One model's counts to rows of `drift_windows`, day after day. `backtest` runs this too."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy import capture_fault, drift_words, rates
from flowdrift.policy.accuracy import estimate_accuracy
from flowdrift.policy.capture_fault import Counters
from flowdrift.policy.class_drift import ClassVerdict, Finding, Reference, judge_classes, top_rivals
from flowdrift.policy.drift_state import DRIFTED, State
from flowdrift.policy.paper_rule import PaperWindow, paper_windows
from flowdrift.policy.witnesses import Evidence, Witness
from flowdrift.settings.drift import DriftSettings

Row = dict[str, Any]

_DAY = timedelta(days=1)


def learned_days(first_day: date, last_day: date, settings: DriftSettings) -> list[date]:
    """The days whose held-out clients are a model's reference."""
    days = (last_day - n * _DAY for n in reversed(range(settings.reference_days)))
    return [day for day in days if day >= first_day]


def settling_days(last_day: date, settings: DriftSettings) -> list[date]:
    """A model's first days in service. Those found stable enlarge its reference."""
    return [last_day + (n + 1) * _DAY for n in range(settings.reference_days)]


@dataclass(kw_only=True)
class Judge:
    model_id: str
    classes: Sequence[str]
    last_learned_day: date
    settings: DriftSettings
    time_zone: str = "UTC"
    held_out: Evidence
    evidence: Evidence
    """Of the days to judge, the `max_window_days` before them and the settling days."""
    confidence: pa.Table
    """`confidence_counts` of the days to judge; for the paper's rule, of all earlier days too."""
    counters: Mapping[date, Mapping[str, Counters]] = field(default_factory=dict)
    usual_counters: Mapping[str, Counters] = field(default_factory=dict)
    verdicts: dict[date, list[Row]] = field(default_factory=dict)
    """Rows of earlier days. Each day that is judged is added."""

    def judge(self, day: date) -> list[Row]:
        faults = self._faults(day)
        today = self._sound(self.evidence, [day], {day: list(faults)})
        if faults and set(faults) >= set(self.counters[day]):
            verdict = {"state": State.CAPTURE_FAULT, "reason": drift_words.fault_reason(faults)}
            rows = [verdict | {"label": label} for label in (None, *self.classes)]
        else:
            by_rule = self._by_paper if self.settings.rule == "paper" else self._by_calibration
            rows = by_rule(day, list(faults))
            rows.insert(0, self._whole_model(day, rows, today, faults))
        confidence = self._mean_confidence(day, list(faults))
        self.verdicts[day] = [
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
        return self.verdicts[day]

    def _by_calibration(self, day: date, faulty: list[str]) -> list[Row]:
        """A class with too few flows is tried again over more days."""
        rows: dict[str, Row] = {}
        for length in range(1, self.settings.max_window_days + 1):
            first = day - (length - 1) * _DAY
            if length > 1 and first not in self.verdicts:
                continue
            window = self._sound(self.evidence, _span(first, day), {day: faulty})
            for verdict in judge_classes(
                window, self._reference(first), self.classes, self.settings
            ):
                if length == 1 or rows.get(verdict.label, {}).get("state") is State.TOO_FEW_FLOWS:
                    start = {"window_start": self._midnight(first)}
                    rows[verdict.label] = self._class_row(day, verdict) | start
            if all(row["state"] is not State.TOO_FEW_FLOWS for row in rows.values()):
                break
        return list(rows.values())

    def _class_row(self, day: date, verdict: ClassVerdict) -> Row:
        since = self._since(day, verdict.label, verdict.state)
        row = {
            "label": verdict.label,
            "state": verdict.state,
            "reason": drift_words.class_reason(verdict, since, self.settings.min_flows),
            "since": since,
            "taken_by": list(verdict.taken_by),
            "flows": verdict.flows,
        }
        if deciding := verdict.deciding:
            row |= {
                "score": deciding.size,
                "p_value": deciding.p_value,
                "witness": deciding.witness,
            }
        return row | _figures(verdict.findings)

    def _by_paper(self, day: date, faulty: list[str]) -> list[Row]:
        start, end = self._midnight(day), self._midnight(day + _DAY)
        windows = self._paper_windows(day, faulty)
        # A window that closed on a day with no flows is reported with the next day that has some.
        last_judged = max(
            (earlier for earlier in self.verdicts if earlier < day), default=day - _DAY
        )
        reported = self._midnight(last_judged + _DAY)
        touching = [w for w in windows if w.start < end and w.end > reported]
        closing = [w for w in touching if w.end <= end]
        today = self._sound(self.evidence, [day], {day: faulty})
        flows = today.tally(Witness.CONFIDENCE, self.classes).totals
        with_window = {window.label for window in touching if window.end > start}
        closing += [
            PaperWindow(label, start, end, 0, int(n), State.STABLE if n else State.TOO_FEW_FLOWS)
            for label, n in zip(self.classes, flows, strict=True)
            if label not in with_window
        ]
        rows = []
        for window in closing:
            since = self._since(day, window.label, window.state)
            rivals = top_rivals(today, Witness.CONFIDENCE, window.label) if since else ()
            rows.append(
                {
                    "label": window.label,
                    "window_start": window.start,
                    "window_end": window.end,
                    "state": window.state,
                    "reason": drift_words.paper_reason(window, since, rivals),
                    "score": window.points,
                    "witness": Witness.CONFIDENCE,
                    "since": since,
                    "taken_by": list(rivals),
                    "flows": window.flows,
                }
            )
        return rows

    def _paper_windows(self, day: date, faulty: list[str]) -> list[PaperWindow]:
        if faulty or any(self._faulty_on(earlier) for earlier in self.verdicts):
            days = [earlier for earlier in self.verdicts if earlier < day] + [day]
            counts = self._sound(Evidence(self.confidence), days, {day: faulty}).rows
            return list(paper_windows(counts, self.settings))
        return self._all_paper_windows

    @cached_property
    def _all_paper_windows(self) -> list[PaperWindow]:
        return list(paper_windows(self.confidence, self.settings))

    def _whole_model(
        self, day: date, class_rows: list[Row], today: Evidence, faults: Mapping[str, str]
    ) -> Row:
        judged = {row["label"] for row in class_rows if row["state"] is not State.TOO_FEW_FLOWS}
        drifted = {row["label"] for row in class_rows if row["state"] in DRIFTED}
        share = len(drifted) / len(judged) if judged else math.nan
        reference = self._reference(day)
        findings = {
            witness: _pooled_finding(witness, today, reference, self.classes, self.settings)
            for witness in (Witness.CONFIDENCE, Witness.UNKNOWN)
        }
        unknown = findings[Witness.UNKNOWN]
        new_traffic = (
            self.settings.rule == "calibrated"
            and unknown.size >= self.settings.levels.severe
            and unknown.p_value <= self.settings.false_alarm_rate / 10
        )
        many = len(drifted) >= 2
        if many and share >= self.settings.model_severe_share:
            state = State.SEVERE
        elif (many and share >= self.settings.model_mild_share) or new_traffic:
            state = State.MILD
        else:
            state = State.STABLE if judged else State.TOO_FEW_FLOWS
        since, accuracy = self._since(day, None, state), estimate_accuracy(today)
        sentences = [
            drift_words.model_reason(
                state, since, len(drifted), len(judged), unknown if new_traffic else None
            ),
            drift_words.accuracy_sentence(accuracy),
            *([drift_words.fault_reason(faults)] if faults else []),
        ]
        flows = int(today.tally(Witness.CONFIDENCE, self.classes).totals.sum())
        row = {"label": None, "state": state, "reason": " ".join(sentences), "score": share}
        row |= {"since": since, "flows": flows} | _figures(findings)
        if accuracy:
            row |= {
                "accuracy": accuracy.estimate,
                "accuracy_low": accuracy.low,
                "accuracy_high": accuracy.high,
                "accuracy_basis": accuracy.basis,
                "labelled_flows": accuracy.flows,
            }
        return row

    def _faults(self, day: date) -> dict[str, str]:
        """The faulty sensors, each with the counter that gives it away."""
        faults = {}
        anywhere = capture_fault.add_up(self.usual_counters.values())
        for sensor, now in sorted(self.counters.get(day, {}).items()):
            if sign := capture_fault.moved_counter(now, self.usual_counters.get(sensor, anywhere)):
                seen = self.evidence.where(
                    (pc.field("day") == day) & (pc.field("sensor") == sensor)
                )
                verdicts = judge_classes(seen, self._reference(day), self.classes, self.settings)
                if capture_fault.everything_shifted(verdicts, self.settings.levels.mild):
                    faults[sensor] = sign
        return faults

    def _reference(self, before: date) -> Reference:
        for_rates, for_shares = [self.held_out.rows], [self.held_out.rows]
        for day in settling_days(self.last_learned_day, self.settings):
            drifted = [
                row["label"] for row in self.verdicts.get(day, []) if row["state"] in DRIFTED
            ]
            if day >= before or day not in self.verdicts or None in drifted:
                continue
            rows = self._sound(self.evidence, [day]).rows
            for_rates.append(rows.filter(~pc.field("label").isin(pa.array(drifted, pa.string()))))
            for_shares += [] if drifted else [rows]
        return Reference(*(Evidence(pa.concat_tables(rows)) for rows in (for_rates, for_shares)))

    def _sound(
        self, counts: Evidence, days: Sequence[date], faulty: Mapping[date, list[str]] | None = None
    ) -> Evidence:
        """These days' rows, less those of the sensors that were faulty on them."""
        keep = pc.field("day").isin(list(days))
        for day in days:
            if sensors := (faulty or {}).get(day, self._faulty_on(day)):
                keep &= ~((pc.field("day") == day) & pc.field("sensor").isin(sensors))
        return counts.where(keep)

    def _faulty_on(self, day: date) -> list[str]:
        return self.verdicts[day][0]["faulty_sensors"] if day in self.verdicts else []

    def _since(self, day: date, label: str | None, state: State) -> date | None:
        if state not in DRIFTED:
            return None
        for earlier in sorted((d for d in self.verdicts if d < day), reverse=True):
            for row in reversed(self.verdicts[earlier]):
                if row["label"] == label and row["state"] in (State.STABLE, *DRIFTED):
                    return row["since"] or day
        return day

    def _mean_confidence(self, day: date, faulty: list[str]) -> dict[str | None, float]:
        counts = self._sound(Evidence(self.confidence), [day], {day: faulty}).rows
        sums = counts.group_by("label").aggregate([("confidence_sum", "sum"), ("flows", "sum")])
        totals: dict[str | None, list[float]] = defaultdict(lambda: [0, 0])
        for row in sums.to_pylist():
            for label in (row["label"], None):
                totals[label][0] += row["confidence_sum_sum"]
                totals[label][1] += row["flows_sum"]
        return {label: round(total / flows, 6) for label, (total, flows) in totals.items()}

    def _midnight(self, day: date) -> datetime:
        return datetime.combine(day, time(), ZoneInfo(self.time_zone))


def _span(first: date, last: date) -> list[date]:
    return [first + n * _DAY for n in range((last - first).days + 1)]


def _pooled_finding(
    witness: Witness,
    today: Evidence,
    reference: Reference,
    classes: Sequence[str],
    settings: DriftSettings,
) -> Finding:
    now, before = (counts.tally(witness, classes).pooled() for counts in (today, reference))
    change = rates.rise_in_doubt(now, before, settings.min_flows)
    figures: Iterable[Any] = (now.rate, before.rate, change.size, change.p_value)
    return Finding(witness, *(float(figure[0]) for figure in figures))


def _figures(findings: Mapping[Witness, Finding]) -> Row:
    """The evidence columns. Where two witnesses share one, the later is the more trusted."""
    columns = {
        Witness.CONFIDENCE: "doubt",
        Witness.UNKNOWN: "unknown_share",
        Witness.SHARE: "share",
        Witness.NEIGHBOURS: "neighbour_agreement",
        Witness.RULES: "label_agreement",
        Witness.LABELS: "label_agreement",
    }
    row: Row = {}
    for witness, column in columns.items():
        finding = findings.get(witness)
        if finding is None or math.isnan(finding.now):
            continue
        if column in row and math.isnan(finding.p_value):
            continue
        for name, rate in ((column, finding.now), (f"reference_{column}", finding.before)):
            row[name] = 1 - rate if column.endswith("agreement") else rate
    return row
