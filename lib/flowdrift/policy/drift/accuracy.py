"""How often the model agrees with labels that it did not make. Confidence plays no part."""

from dataclasses import dataclass

from flowdrift.policy.drift import rates
from flowdrift.policy.drift.witnesses import Evidence, Witness

MIN_LABELS = 20


@dataclass(frozen=True)
class Agreement:
    estimate: float
    low: float
    high: float
    flows: int
    coverage: float
    """The share of all scored flows that those are."""


def estimate_accuracy(evidence: Evidence) -> Agreement | None:
    return agreement(evidence, Witness.LABELS)


def agreement(evidence: Evidence, witness: Witness) -> Agreement | None:
    """That with name rules is no accuracy: they label the very flows that need no model."""
    errors = evidence.tally(witness, evidence.labels(witness)).pooled()
    if not rates.has_enough(errors, MIN_LABELS)[0]:
        return None
    low, high = rates.interval(errors)
    flows, scored = int(errors.totals[0]), evidence.flows_by_sensor().total()
    estimate = 1 - float(errors.rate[0])
    return Agreement(estimate, 1 - high, 1 - low, flows, flows / max(scored, flows))
