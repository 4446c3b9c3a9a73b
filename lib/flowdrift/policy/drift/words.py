"""Verdicts as plain sentences."""

import math
from collections.abc import Mapping, Sequence
from datetime import date

from flowdrift.policy.drift.accuracy import Agreement
from flowdrift.policy.drift.classes import ClassVerdict, Finding
from flowdrift.policy.drift.paper_rule import PaperWindow
from flowdrift.policy.drift.rates import MIN_GROUPS
from flowdrift.policy.drift.state import DRIFTED, State
from flowdrift.policy.drift.whole_model import ModelVerdict
from flowdrift.policy.drift.witnesses import Witness

_HOW = {State.MILD: "mildly", State.SEVERE: "severely"}
_MEASURES = {
    Witness.LABELS: "the model misses {} of its labelled flows",
    Witness.RULES: "the model misses {} of the flows that name rules give it",
    Witness.NEIGHBOURS: "by their clients' other flows, the model misses about {} of its flows",
    Witness.CONFIDENCE: "its flows earn {} of the possible low-confidence points",
    Witness.UNKNOWN: "{} of the flows nearest to it are answered unknown",
    Witness.SHARE: "it has {} of all flows",
}


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _measure(finding: Finding) -> str:
    digits = 1 if finding.witness is Witness.SHARE else 0
    now = _MEASURES[finding.witness].format(f"{finding.now:.{digits}%}")
    if math.isnan(finding.before):
        return f"{now}, far more than for other classes" if finding.p_value < 0.05 else now
    return f"{now}, against {finding.before:.{digits}%} in the reference"


def class_reason(verdict: ClassVerdict, since: date | None, min_flows: int) -> str:
    label, finding, rivals = verdict.label, verdict.deciding, verdict.taken_by
    if finding is None:
        if verdict.flows >= min_flows and math.isnan(verdict.findings[Witness.SHARE].before):
            return f"{label} cannot be judged until the model's first days give it a reference."
        return (
            f"{label} cannot be judged: that takes {min_flows} flows from {MIN_GROUPS} clients, "
            f"and it has {verdict.flows:,} flows."
        )
    if not verdict.known:
        return (
            f"{label} has been labelled since {since} but the model does not know it, and takes "
            f"its flows for {_listed(rivals)}."
        )
    if verdict.state not in DRIFTED:
        return f"{label} shows no clear drift: {_measure(finding)}."
    if not rivals:
        where = "; no class has gained its flows" if finding.witness is Witness.SHARE else ""
    elif finding.witness in (Witness.CONFIDENCE, Witness.UNKNOWN):
        where = f"; the model wavers between it and {_listed(rivals)}"
    else:
        where = f"; its flows go to {_listed(rivals)}"
    return f"{label} has drifted {_HOW[verdict.state]} since {since}: {_measure(finding)}{where}."


def paper_reason(window: PaperWindow, since: date | None, rivals: Sequence[str]) -> str:
    total = f"its {window.flows:,} flows earned {window.points:,.0f} low-confidence points"
    if window.state not in DRIFTED:
        return f"{window.label} is stable: {total}."
    where = f"; the model wavers between it and {_listed(rivals)}" if rivals else ""
    return f"{window.label} has drifted {_HOW[window.state]} since {since}: {total}{where}."


def fault_reason(faults: Mapping[str, str]) -> str:
    at = _listed([f"sensor {sensor} ({sign})" for sensor, sign in faults.items()])
    return f"Capture fault at {at}: most classes shifted there at once, which no app update does."


def model_reason(verdict: ModelVerdict, since: date | None) -> str:
    if verdict.state is State.TOO_FEW_FLOWS:
        return "The model cannot be judged: no class has a verdict on this day."
    have = "has" if verdict.drifted == 1 else "have"
    count = f"{verdict.drifted} of {verdict.judged} judged classes {have} drifted"
    if verdict.more_unknown:
        unknown = verdict.findings[Witness.UNKNOWN]
        count += f", and {unknown.now:.0%} of flows are unknown, up from {unknown.before:.0%}"
    if verdict.state is State.STABLE:
        return f"The model as a whole is stable: {count}."
    return f"The whole model has drifted {_HOW[verdict.state]} since {since}: {count}."


def new_sensors_sentence(sensors: Sequence[str]) -> str:
    return f"New, and judged once their first days give them a reference: {_listed(sensors)}."


def accuracy_sentence(labels: Agreement | None, rules: Agreement | None) -> str:
    if labels:
        return (
            f"The network is right on {labels.estimate:.1%} of {labels.flows:,} flows with a gold "
            f"or analyst label (95% interval {labels.low:.1%} to {labels.high:.1%}), which are "
            f"{_share(labels.coverage)} of the scored flows."
        )
    untold = "Its accuracy cannot be told: the day has too few gold or analyst labels."
    if rules is None:
        return untold
    return (
        f"{untold} It agrees with name rules on {rules.estimate:.1%} of {rules.flows:,} flows, "
        f"{_share(rules.coverage)} of those scored; that says nothing of the others."
    )


def _share(share: float) -> str:
    return "under 1%" if share < 0.01 else f"{share:.0%}"
