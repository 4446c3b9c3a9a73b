"""Verdicts as the columns of `drift_windows` that depend on them."""

import math
from collections.abc import Mapping, Sequence
from datetime import date

from flowdrift.policy.drift import words
from flowdrift.policy.drift.accuracy import Agreement
from flowdrift.policy.drift.classes import ClassVerdict, Finding
from flowdrift.policy.drift.history import VerdictRow
from flowdrift.policy.drift.paper_rule import PaperWindow
from flowdrift.policy.drift.whole_model import ModelVerdict
from flowdrift.policy.drift.witnesses import Witness

# Where two witnesses share a column, the later one has it if it had enough flows to be tested.
_EVIDENCE_COLUMNS = {
    Witness.CONFIDENCE: "doubt",
    Witness.UNKNOWN: "unknown_share",
    Witness.SHARE: "share",
    Witness.NEIGHBOURS: "neighbour_agreement",
    Witness.RULES: "label_agreement",
    Witness.LABELS: "label_agreement",
}


def class_row(verdict: ClassVerdict, since: date | None, min_flows: int) -> VerdictRow:
    row: VerdictRow = {
        "label": verdict.label,
        "state": verdict.state,
        "reason": words.class_reason(verdict, since, min_flows),
        "since": since,
        "taken_by": list(verdict.taken_by),
        "flows": verdict.flows,
    }
    if finding := verdict.deciding:
        row |= {"score": finding.size, "p_value": finding.p_value, "witness": finding.witness}
    return row | _evidence(verdict.findings)


def paper_row(window: PaperWindow, since: date | None, rivals: Sequence[str]) -> VerdictRow:
    return {
        "label": window.label,
        "window_start": window.start,
        "window_end": window.end,
        "state": window.state,
        "reason": words.paper_reason(window, since, rivals),
        "score": window.points,
        "witness": Witness.CONFIDENCE,
        "since": since,
        "taken_by": list(rivals),
        "flows": window.flows,
    }


def model_row(
    verdict: ModelVerdict,
    since: date | None,
    accuracy: Agreement | None,
    with_rules: Agreement | None,
    *,
    faults: Mapping[str, str],
    new_sensors: Sequence[str],
) -> VerdictRow:
    sentences = [words.model_reason(verdict, since), words.accuracy_sentence(accuracy, with_rules)]
    if new_sensors:
        sentences.append(words.new_sensors_sentence(new_sensors))
    if faults:
        sentences.append(words.fault_reason(faults))
    row: VerdictRow = {
        "label": None,
        "state": verdict.state,
        "reason": " ".join(sentences),
        "score": verdict.drifted / verdict.judged if verdict.judged else None,
        "since": since,
        "flows": verdict.flows,
    }
    if accuracy:
        row |= {
            "accuracy": accuracy.estimate,
            "accuracy_low": accuracy.low,
            "accuracy_high": accuracy.high,
            "accuracy_basis": Witness.LABELS,
            "labelled_flows": accuracy.flows,
        }
    if with_rules:
        row["rule_agreement"] = with_rules.estimate
    return row | _evidence(verdict.findings)


def _evidence(findings: Mapping[Witness, Finding]) -> VerdictRow:
    row: VerdictRow = {}
    for witness, column in _EVIDENCE_COLUMNS.items():
        finding = findings.get(witness)
        if (
            not finding
            or math.isnan(finding.now)
            or (column in row and math.isnan(finding.p_value))
        ):
            continue
        for name, rate in ((column, finding.now), (f"reference_{column}", finding.before)):
            row[name] = 1 - rate if column.endswith("agreement") else rate
    return row
