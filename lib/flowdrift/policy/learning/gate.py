"""Whether a candidate may replace the serving model. Confidence and silver labels play no part."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from flowdrift.policy.learning.metrics import Confusion
from flowdrift.policy.promotion import Verdict
from flowdrift.settings.learning import GateSettings
from flowdrift.tables.classification import UNKNOWN

LabelAge = Literal["fresh", "old", "none"]

_RESAMPLES = 400
_MOST_GROUPS = 2000
_FEWEST_CLIENTS = 5
_NOISE = 0.01  # of macro-F1: how far two seeds of one training differ
_COLLAPSED_RECALL_LOSS = 0.3
_COLLAPSED_SHARE = 0.1
_MOST_CHANGED = 0.6
_MOST_MORE_REJECTED = 0.15
_RULES_ONLY = " Rules gave those labels, so this says nothing of the flows that need the model."


@dataclass(frozen=True)
class Trial:
    """Both models' best labels for labelled flows of held-out clients."""

    evidence: LabelAge
    truth: np.ndarray
    clients: np.ndarray
    serving: np.ndarray
    candidate: np.ndarray
    by_rules: bool = False
    """Name rules gave most of these labels, so the flows are no fair sample."""
    more_rejected: float = 0
    """How much larger a share of them the candidate answers `unknown`."""


@dataclass(kw_only=True)
class Evaluation:
    """A row of `evaluations`, which explains the fields."""

    label: str | None
    evidence: LabelAge
    flows: int
    metric: str
    serving: float | None = None
    candidate: float | None = None
    change_low: float | None = None
    change_high: float | None = None
    serving_share: float | None = None
    candidate_share: float | None = None
    passed: bool = True
    needs_labels: bool = False
    reason: str = ""

    @property
    def change(self) -> float:
        return (
            0 if self.serving is None or self.candidate is None else self.candidate - self.serving
        )

    def refuse(self, reason: str) -> None:
        self.passed, self.reason = False, reason


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str
    findings: list[Evaluation]
    """The whole model's first."""


def has_enough(clients: Sequence[str], settings: GateSettings) -> bool:
    """Whether fresh labels, one from each of these clients, can decide."""
    return len(clients) >= settings.min_flows and len(set(clients)) >= _FEWEST_CLIENTS


def judge_first(trial: Trial, classes: Collection[str]) -> Decision:
    findings = _measure(trial, classes)
    for finding in findings:
        finding.serving = finding.change_low = finding.change_high = None
    whole = findings[0]
    whole.reason = "The first model; no held-out client has labels to test it on."
    if whole.flows:
        whole.reason = (
            f"The first model; macro-F1 is {whole.candidate:.3f} on {whole.flows:,} labelled "
            f"flows of held-out clients.{_RULES_ONLY * trial.by_rules}"
        )
    return Decision("first", whole.reason, findings)


def judge(
    trial: Trial,
    recent: tuple[np.ndarray, np.ndarray],
    classes: Collection[str],
    settings: GateSettings,
    background: Trial | None = None,
) -> Decision:
    """`recent` holds the serving model's and the candidate's best labels for recent flows.

    `classes` are those that still have labels. In `background` the truth is `unknown`, and an
    answer is wrong if labels show its app to be absent.
    """
    whole, *by_class = findings = _measure(trial, classes)
    before, after = (Counter(answers.tolist()) for answers in recent)
    for finding in by_class:
        if before:
            finding.serving_share = before[finding.label] / before.total()
            finding.candidate_share = after[finding.label] / after.total()
        if settings.enabled and finding.label in classes:
            _check_class(finding, before[finding.label], after[finding.label], settings)

    whole.reason = _summary(whole) + _RULES_ONLY * trial.by_rules
    if background is not None:
        findings.append(_check_background(background, settings))
        whole.reason += f" {findings[-1].reason}"
    if not settings.enabled:
        return Decision("unverified", f"The gate is switched off. {whole.reason}", findings)
    # Both models get nearly all flows right that rules label, so there chance would decide.
    allowed = settings.max_old_f1_loss if background is not None else 0
    if trial.evidence == "fresh" and whole.change < -allowed:
        whole.refuse(f"It is worse. {whole.reason}")
    elif trial.evidence == "old" and whole.change < -settings.max_old_f1_loss:
        whole.refuse(f"It forgot too much. {whole.reason}")
    elif trial.more_rejected > _MOST_MORE_REJECTED and whole.flows >= settings.class_flows:
        whole.refuse(
            f"It answers unknown for {trial.more_rejected:.0%} more of the labelled flows."
        )
    elif trial.evidence != "fresh" and before:
        # Flows that move to a new class, or from one that lost its labels, are meant to change.
        is_kept = np.isin(recent[1], list(before)) & np.isin(recent[0], list(classes))
        changed = np.mean((recent[0] != recent[1]) & is_kept)
        if changed > _MOST_CHANGED:
            whole.refuse(f"It changes {changed:.0%} of the answers, and no fresh label backs that.")

    if failed := [finding for finding in findings if not finding.passed]:
        whole.passed, whole.reason = False, failed[0].reason
        return Decision("refused", whole.reason, findings)
    is_proven = trial.evidence == "fresh" and (whole.change_low or 0) >= -_NOISE
    return Decision("verified" if is_proven else "unverified", whole.reason, findings)


def _check_background(trial: Trial, settings: GateSettings) -> Evaluation:
    finding = next(each for each in _measure(trial, ()) if each.label == UNKNOWN)
    finding.reason = (
        f"Of {finding.flows:,} other flows, it takes {1 - (finding.candidate or 0):.1%} for an app "
        f"that was not in use, against {1 - (finding.serving or 0):.1%} before."
    )
    # Few clients prove nothing, so a large loss refuses it even without proof.
    allowed = settings.max_background_loss * (1 if (finding.change_high or 0) < 0 else 3)
    is_worse = finding.change < -allowed
    if settings.enabled and is_worse:
        finding.refuse(f"It takes background for an app. {finding.reason}")
    return finding


def _check_class(finding: Evaluation, before: int, after: int, settings: GateSettings) -> None:
    is_fresh = finding.evidence == "fresh"
    is_sampled = finding.flows >= settings.class_flows
    allowed = settings.max_recall_loss if is_fresh else _COLLAPSED_RECALL_LOSS
    # Among a hundred classes, one loses that much by chance: the interval must show a loss too.
    if is_sampled and finding.change < -allowed and (finding.change_high or 0) < 0:
        finding.refuse(
            f"The recall of {finding.label} falls from {finding.serving:.2f} to "
            f"{finding.candidate:.2f} on {finding.flows:,} {finding.evidence} labels."
        )
    elif not is_fresh and before >= settings.class_flows and after < _COLLAPSED_SHARE * before:
        finding.refuse(f"{finding.label} collapses from {before:,} recent flows to {after:,}.")


def _summary(whole: Evaluation) -> str:
    if whole.evidence == "none":
        return "No held-out client has labels, so only the collapse checks were made."
    return (
        f"Macro-F1 goes from {whole.serving:.3f} to {whole.candidate:.3f} on {whole.flows:,} "
        f"{whole.evidence} labels (95% interval of the change: {whole.change_low:+.3f} to "
        f"{whole.change_high:+.3f})."
    )


def _measure(trial: Trial, classes: Collection[str]) -> list[Evaluation]:
    names = sorted({*classes, *trial.truth, *trial.serving, *trial.candidate})
    whole = Evaluation(
        label=None, evidence=trial.evidence, flows=len(trial.truth), metric="macro_f1"
    )
    by_class = [
        Evaluation(label=n, evidence=trial.evidence, flows=0, metric="recall") for n in names
    ]
    if not len(trial.truth):
        return [whole, *by_class]

    ordered = np.array(names, dtype=object)
    truth, *answers = (
        ordered.searchsorted(each) for each in (trial.truth, trial.serving, trial.candidate)
    )
    # A client's flows err together, so the bootstrap draws clients, the same ones for both models.
    groups = np.unique(trial.clients, return_inverse=True)[1] % _MOST_GROUPS
    random = np.random.default_rng(0)
    draws = random.exponential(size=(_RESAMPLES, groups.max() + 1))
    # A bootstrap knows only the changes that it saw. So it also draws one gain and one loss.
    unseen = random.laplace(size=_RESAMPLES)
    old, new = (Confusion.of(truth, each, len(names)) for each in answers)
    olds, news = (Confusion.resampled(truth, each, len(names), groups, draws) for each in answers)

    def note(
        finding: Evaluation, before: np.ndarray, after: np.ndarray, changes: np.ndarray
    ) -> None:
        finding.serving, finding.candidate = float(before), float(after)
        finding.change_low, finding.change_high = np.quantile(
            changes.clip(-1, 1), [0.025, 0.975]
        ).tolist()

    note(whole, old.macro_f1, new.macro_f1, news.macro_f1 - olds.macro_f1 + unseen / len(truth))
    changes = news.recall - olds.recall
    for number in np.flatnonzero(old.actual):
        by_class[number].flows = int(old.actual[number])
        change = changes[:, number] + unseen / len(np.unique(groups[truth == number]))
        note(by_class[number], old.recall[number], new.recall[number], change)
    return [whole, *by_class]
