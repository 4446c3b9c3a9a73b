"""Tests and intervals for rates whose flows come in clumps, one clump for each client.

The spread between groups of clients gives the design effect: how many flows are worth one
independent observation. Every function works on all classes at once.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from flowdrift.policy.drift.witnesses import GroupCounts, Numbers

MIN_GROUPS = 4

_PRIOR_GROUPS = 4  # a class's own design effect is weighed against this many groups of a prior
_NEVER_CAPPED = 200
_CORRELATION = (
    0.7  # allowed between two tests on the same flows; set so that false alarms keep their rate
)


@dataclass(frozen=True)
class RateChange:
    """For each class, how large a change is and how likely by chance. NaN where untested."""

    size: Numbers
    p_value: Numbers


def has_enough(tally: GroupCounts, min_flows: int) -> np.ndarray:
    return (tally.totals >= min_flows) & ((tally.flows > 0).sum(axis=1) >= MIN_GROUPS)


def rise_in_doubt(
    window: GroupCounts, reference: GroupCounts, min_flows: int, *, borrow: bool = False
) -> RateChange:
    """One-sided test that each class's rate is above its reference, whatever one client does.

    With `borrow`, a thin reference is shrunk towards all classes', as far as those are alike.
    """
    testable = has_enough(window, min_flows) & reference.flows.any()
    if not testable.any():
        return RateChange(*np.full((2, len(testable)), np.nan))
    window, reference = _without_worst_group(_capped(window)), _capped(reference)
    flows, flows_before = np.maximum(window.totals, 1), np.maximum(reference.totals, 1)
    rate, rate_before = np.nan_to_num(window.rate), reference.rate

    # A class with no reference flows is held against the others, with their spread as its error.
    absent = np.isnan(rate_before)
    spread = np.var(_stabilised(rate_before[~absent])) if (~absent).sum() > 2 else np.inf
    testable &= ~absent | np.isfinite(spread)
    rate_before = np.where(absent, np.nanmean(rate_before), rate_before)

    own, freedom = _design_effect(window)
    effect = _shrunk(own, freedom, np.median(own[window.totals > 0]))
    own_before, freedom_before = _design_effect(reference)
    effect_before = _shrunk(own_before, freedom_before, effect)
    if borrow:
        own_error = effect_before / flows_before
        others_error = spread + effect_before / reference.totals.sum()
        is_thin = ~absent & ~has_enough(reference, min_flows)
        trust = is_thin * own_error / (own_error + others_error)
        rate_before = (1 - trust) * rate_before + trust * reference.pooled().rate
        flows_before = flows_before / (1 - trust)

    variance = effect / flows + np.where(absent, spread, effect_before / flows_before)
    now = _stabilised(_off_the_ends(rate, flows / effect))
    before = _stabilised(_off_the_ends(rate_before, flows_before / effect_before))
    p_value = special.stdtr(
        freedom + freedom_before + 2 * _PRIOR_GROUPS, (before - now) / np.sqrt(variance)
    )
    return RateChange(*np.where(testable, [rate - rate_before, p_value], np.nan))


def corroborated(change: RateChange, by: RateChange) -> RateChange:
    """Stouffer's combination of two tests on the same flows. The second cannot veto the first."""
    first, second = _z_scores(change), _z_scores(by)
    together = (first + np.maximum(np.nan_to_num(second), -1)) / np.sqrt(2 + 2 * _CORRELATION)
    return RateChange(change.size, special.ndtr(-together))


def across_classes(change: RateChange) -> float:
    """The p-value of a rise in many classes. No single class can make it small."""
    scores = np.clip(_z_scores(change)[~np.isnan(change.p_value)], -3, 3)
    return float(special.ndtr(-scores.sum() / np.sqrt(max(len(scores), 1))))


def fall_in_share(
    window: GroupCounts, reference: GroupCounts, min_flows: int
) -> tuple[RateChange, Numbers]:
    """The part of its expected flows that each class lacks, and how many flows it has too many.

    What is expected follows the median class, so one app's boom is no fall for the others.
    """
    window, reference = _capped(window), _capped(reference)
    flows, before = window.totals, reference.totals
    known = has_enough(reference, min_flows)
    if not (known & (flows > 0)).any():
        return RateChange(*np.full((2, len(flows)), np.nan)), np.zeros(len(flows))
    growth = np.exp(np.median(np.log((flows[known] + 0.5) / before[known])))
    expected = np.maximum(before * growth, 1e-9)

    clump = np.maximum(_clump(window), _clump(reference))
    p_value = special.betainc(np.maximum(before, 1) / clump, flows / clump + 1, 1 / (1 + growth))
    testable = known & (expected >= min_flows)
    return RateChange(
        *np.where(testable, [1 - flows / expected, p_value], np.nan)
    ), flows - expected


def interval(tally: GroupCounts) -> tuple[float, float]:
    """95% Clopper-Pearson interval of one rate, on the effective number of flows."""
    effect, freedom = _design_effect(tally)
    # Korn and Graubard's allowance for a design effect that is itself estimated.
    allowance = (special.ndtri(0.975) / special.stdtrit(max(freedom[0], 1), 0.975)) ** 2
    flows = tally.totals[0] / effect[0] * allowance
    hits = tally.rate[0] * flows
    low = special.betaincinv(hits, flows - hits + 1, 0.025) if hits > 0 else 0
    high = special.betaincinv(hits + 1, flows - hits, 0.975) if hits < flows else 1
    return float(low), float(high)


def _z_scores(change: RateChange) -> Numbers:
    return -special.ndtri(np.clip(change.p_value, 1e-300, 1 - 1e-9))


def _capped(tally: GroupCounts) -> GroupCounts:
    """Scale a group that dwarfs the rest down to twice the next largest."""
    cap = np.maximum(2 * np.sort(tally.flows, axis=1)[:, -2:-1], _NEVER_CAPPED)
    scale = np.minimum(1, cap / np.maximum(tally.flows, 1))
    return GroupCounts(tally.flows * scale, tally.doubt * scale)


def _without_worst_group(tally: GroupCounts) -> GroupCounts:
    keep = np.ones_like(tally.flows)
    keep[np.arange(len(keep)), _residuals(tally).argmax(axis=1)] = 0
    return GroupCounts(tally.flows * keep, tally.doubt * keep)


def _residuals(tally: GroupCounts) -> Numbers:
    return tally.doubt - np.nan_to_num(tally.rate)[:, None] * tally.flows


def _design_effect(tally: GroupCounts) -> tuple[Numbers, Numbers]:
    """The estimate, and its degrees of freedom, which are fewer where groups are uneven."""
    flows, rate = np.maximum(tally.totals, 1), np.nan_to_num(tally.rate)
    concentration = np.maximum((tally.flows**2).sum(axis=1) / flows**2, 1 / flows)
    if_independent = flows * (1 - concentration) * rate * (1 - rate)
    effect = (_residuals(tally) ** 2).sum(axis=1) / np.maximum(if_independent, 1e-9)
    return np.maximum(effect, 1), np.maximum(1 / concentration - 1, 0)


def _shrunk(own: Numbers, freedom: Numbers, prior: Numbers | np.floating) -> Numbers:
    return (own * freedom + prior * _PRIOR_GROUPS) / (freedom + _PRIOR_GROUPS)


def _clump(tally: GroupCounts) -> Numbers:
    """Variance over mean of a class's flows between groups: about the flows of one client."""
    return np.maximum(tally.flows.var(axis=1) / np.maximum(tally.flows.mean(axis=1), 1e-9), 1)


def _off_the_ends(rate: Numbers, observations: Numbers) -> Numbers:
    """Anscombe's correction: a small sample with no doubt does not prove a rate of zero."""
    return (rate * observations + 3 / 8) / (observations + 3 / 4)


def _stabilised(rate: Numbers) -> Numbers:
    """On this scale the variance is one over the number of observations, at any rate."""
    return 2 * np.arcsin(np.sqrt(np.clip(rate, 0, 1)))
