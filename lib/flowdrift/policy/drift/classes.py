"""The calibrated verdict on each class: every witness's rate against the model's reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from flowdrift.policy.drift import rates
from flowdrift.policy.drift.state import DRIFTED, State
from flowdrift.policy.drift.witnesses import Evidence, GroupCounts, Numbers, Witness
from flowdrift.settings.drift import DriftSettings, Levels
from flowdrift.tables.classification import UNKNOWN

# These say which flows are the class's own, so they measure its recall. Most trusted first.
RECALL_WITNESSES = (Witness.LABELS, Witness.RULES, Witness.NEIGHBOURS)

# How the false-alarm rate is divided among the witnesses that can speak for a class.
_BUDGET = {
    Witness.LABELS: 6,
    Witness.RULES: 6,
    Witness.NEIGHBOURS: 6,
    Witness.CONFIDENCE: 3,
    Witness.UNKNOWN: 0.5,
    Witness.SHARE: 0.5,
}
# People's habits move an app's share too, so only a collapse counts.
_SHARE_LEVELS = Levels(mild=0.6, severe=0.8)
_NAMED_RIVALS = 3
_LENIENCE = 10
# Both tell true recall, so each is the reference where the other labelled nothing then.
_STAND_INS = {Witness.LABELS: Witness.RULES, Witness.RULES: Witness.LABELS}


@dataclass(frozen=True)
class Finding:
    """What one witness says of one class."""

    witness: Witness
    now: float
    before: float
    size: float
    p_value: float


@dataclass(frozen=True)
class ClassVerdict:
    label: str
    state: State
    flows: int
    findings: Mapping[Witness, Finding] = field(default_factory=dict)
    deciding: Finding | None = None
    taken_by: tuple[str, ...] = ()
    known: bool = True
    """False for an app that labels name and the model has never learned."""


@dataclass(frozen=True)
class Reference:
    rates: Evidence
    shares: Evidence
    """Only whole days can tell shares, whereas `rates` may lack a class on the days it drifted."""

    def tally(self, witness: Witness, classes: Sequence[str]) -> GroupCounts:
        own = self.rates.tally(witness, classes)
        if witness not in _STAND_INS:
            return own
        other = self.rates.tally(_STAND_INS[witness], classes)
        lacking = (own.totals == 0)[:, None]
        return GroupCounts(own.flows + lacking * other.flows, own.doubt + lacking * other.doubt)


def judge_classes(
    window: Evidence, reference: Reference, classes: Sequence[str], settings: DriftSettings
) -> list[ClassVerdict]:
    figures, changes = {}, {}
    for witness in (*RECALL_WITNESSES, Witness.CONFIDENCE, Witness.UNKNOWN):
        now, before = window.tally(witness, classes), reference.tally(witness, classes)
        figures[witness] = now.rate, before.rate
        # Held-out clients are few, and labels cover few of their flows.
        is_label = witness in _STAND_INS
        changes[witness] = rates.rise_in_doubt(now, before, settings.min_flows, borrow=is_label)
    # Few clients tell poorly whose a stray flow is, so the model's own doubt is heard as well.
    changes[Witness.NEIGHBOURS] = rates.corroborated(
        changes[Witness.NEIGHBOURS], by=changes[Witness.CONFIDENCE]
    )
    predicted, usual = (e.tally(Witness.CONFIDENCE, classes) for e in (window, reference.shares))
    figures[Witness.SHARE] = _shares(predicted), _shares(usual)
    changes[Witness.SHARE], surplus = rates.fall_in_share(predicted, usual, settings.min_flows)

    # Once drift is proven across the classes, it takes less to name one of them as mildly drifted.
    widespread = rates.across_classes(changes[Witness.CONFIDENCE]) <= settings.false_alarm_rate / 20
    rate = settings.false_alarm_rate
    alarm_rates = {State.SEVERE: rate, State.MILD: rate * (_LENIENCE if widespread else 1)}

    verdicts = []
    for i, label in enumerate(classes):
        findings = {
            witness: Finding(
                witness, *(float(v[i]) for v in (*figures[witness], c.size, c.p_value))
            )
            for witness, c in changes.items()
        }
        gainers = _gainers(classes, surplus, lost=-surplus[i])
        levels = settings.class_levels.get(label, settings.levels)
        state, deciding = _weigh(findings, levels, alarm_rates, bool(gainers))
        if state not in DRIFTED or deciding is None:
            taken_by: tuple[str, ...] = ()
        elif deciding.witness is Witness.SHARE:
            taken_by = gainers
        else:
            taken_by = top_rivals(window, deciding.witness, label)
        flows = int(predicted.totals[i])
        verdicts.append(ClassVerdict(label, state, flows, findings, deciding, taken_by))
    return verdicts + _unlearned_apps(window, classes, settings.min_flows)


def _weigh(
    findings: Mapping[Witness, Finding],
    levels: Levels,
    alarm_rates: Mapping[State, float],
    has_gainer: bool,
) -> tuple[State, Finding | None]:
    tested = [findings[w] for w in Witness if not np.isnan(findings[w].p_value)]
    budget = sum(_BUDGET[f.witness] for f in tested)
    recall = [f for f in tested if f.witness in RECALL_WITNESSES]
    recall_holds = bool(recall) and all(f.size < levels.mild for f in recall)

    def state_by(finding: Finding) -> State:
        by_share = finding.witness is Witness.SHARE
        own, part = _SHARE_LEVELS if by_share else levels, _BUDGET[finding.witness] / budget
        severe = finding.size >= own.severe and finding.p_value <= alarm_rates[State.SEVERE] * part
        mild = finding.size >= own.mild and finding.p_value <= alarm_rates[State.MILD] * part
        # A class also loses share by falling out of use, and confidence by receiving another's
        # flows. Neither is damage to it, so either counts for one level less.
        if (not has_gainer) if by_share else recall_holds:
            severe, mild = False, severe
        return State.SEVERE if severe else State.MILD if mild else State.STABLE

    for state in (State.SEVERE, State.MILD):
        for finding in tested:
            if state_by(finding) is state:
                return state, finding
    rated = [f for f in tested if f.witness is not Witness.SHARE]
    if not rated:
        return State.TOO_FEW_FLOWS, None
    return State.STABLE, min(rated, key=lambda f: f.p_value / _BUDGET[f.witness])


def _shares(predicted: GroupCounts) -> Numbers:
    return predicted.totals / (predicted.totals.sum() or np.nan)


def _gainers(classes: Sequence[str], surplus: Numbers, lost: float) -> tuple[str, ...]:
    """The classes whose surplus could each be a good part of the lost flows."""
    most = np.argsort(-surplus, kind="stable")[:_NAMED_RIVALS]
    return tuple(classes[i] for i in most if 0 < lost / 4 <= surplus[i])


def top_rivals(window: Evidence, witness: Witness, label: str) -> tuple[str, ...]:
    rivals = window.rivals(Witness.CONFIDENCE if witness is Witness.UNKNOWN else witness, label)
    top = rivals.most_common(_NAMED_RIVALS)
    return tuple(name for name, flows in top if flows >= top[0][1] / 4)


def _unlearned_apps(window: Evidence, classes: Sequence[str], min_flows: int) -> list[ClassVerdict]:
    """The model misjudges every flow of these, which takes no reference to tell."""
    verdicts: dict[str, ClassVerdict] = {}
    for witness in (Witness.RULES, Witness.LABELS):
        apps = sorted(set(window.labels(witness)) - {*classes, UNKNOWN})
        finding = Finding(witness, now=1, before=np.nan, size=1, p_value=np.nan)
        for app in np.array(apps)[
            rates.has_enough(window.tally(witness, apps), min_flows)
        ].tolist():
            taken_by = top_rivals(window, witness, app)
            verdicts[app] = ClassVerdict(
                app, State.SEVERE, 0, {witness: finding}, finding, taken_by, known=False
            )
    return list(verdicts.values())
