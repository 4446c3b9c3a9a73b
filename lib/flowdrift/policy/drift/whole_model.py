"""The verdict on the whole model: many classes have drifted, or much new traffic fits none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flowdrift.policy.drift import rates
from flowdrift.policy.drift.classes import Finding, Reference
from flowdrift.policy.drift.state import State
from flowdrift.policy.drift.witnesses import Evidence, Witness
from flowdrift.settings.drift import DriftSettings


@dataclass(frozen=True)
class ModelVerdict:
    state: State
    drifted: int
    judged: int
    flows: int
    findings: Mapping[Witness, Finding]
    more_unknown: bool


def judge_model(
    *,
    drifted: int,
    judged: int,
    window: Evidence,
    reference: Reference,
    classes: Sequence[str],
    settings: DriftSettings,
) -> ModelVerdict:
    findings = {}
    for witness in (Witness.CONFIDENCE, Witness.UNKNOWN):
        now, before = (counts.tally(witness, classes).pooled() for counts in (window, reference))
        change = rates.rise_in_doubt(now, before, settings.min_flows)
        figures = (now.rate, before.rate, change.size, change.p_value)
        findings[witness] = Finding(witness, *(float(figure[0]) for figure in figures))
    unknown = findings[Witness.UNKNOWN]
    more_unknown = (
        settings.rule == "calibrated"
        and unknown.size >= settings.levels.severe
        and unknown.p_value <= settings.false_alarm_rate / 10
    )
    share = drifted / judged if drifted >= 2 else 0
    if share >= settings.model_severe_share:
        state = State.SEVERE
    elif share >= settings.model_mild_share or more_unknown:
        state = State.MILD
    else:
        state = State.STABLE if judged else State.TOO_FEW_FLOWS
    return ModelVerdict(state, drifted, judged, int(now.totals[0]), findings, more_unknown)
