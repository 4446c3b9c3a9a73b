"""A day's accuracy, from labels that the model did not make. Confidence plays no part."""

from dataclasses import dataclass

from flowdrift.policy.drift import rates
from flowdrift.policy.drift.witnesses import Evidence, Witness

MIN_LABELS = 20


@dataclass(frozen=True)
class Accuracy:
    estimate: float
    low: float
    high: float
    basis: Witness
    flows: int


def estimate_accuracy(evidence: Evidence) -> Accuracy | None:
    """From gold and analyst labels if there are enough, else from name rules, else None."""
    for witness in (Witness.LABELS, Witness.RULES):
        errors = evidence.tally(witness, evidence.labels(witness)).pooled()
        if rates.has_enough(errors, MIN_LABELS)[0]:
            low, high = rates.interval(errors)
            estimate = 1 - float(errors.rate[0])
            return Accuracy(estimate, 1 - high, 1 - low, witness, int(errors.totals[0]))
    return None
