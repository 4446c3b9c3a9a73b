import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from flowdrift.policy.learning.gate import Trial, has_enough, judge
from flowdrift.policy.learning.metrics import Confusion
from flowdrift.policy.learning.repair import mark_past_repair
from flowdrift.settings.learning import GateSettings

CLASSES = ("a", "b", "c")
TRUTH = np.array(CLASSES * 400, dtype=object)
CLIENTS = (np.arange(len(TRUTH)) // 6).astype(str)
SETTINGS = GateSettings()


def answers(seed=0, **recalls):
    """Right as often as `recalls` says for each class (by default 0.9), else the next class."""
    chances = np.array([recalls.get(name, 0.9) for name in TRUTH])
    return np.where(
        np.random.default_rng(seed).random(len(TRUTH)) < chances, TRUTH, np.roll(TRUTH, -1)
    )


def decide(evidence, serving, candidate, recent=None, settings=SETTINGS, flows=None):
    flows = 0 if evidence == "none" else flows
    trial = Trial(evidence, *(each[:flows] for each in (TRUTH, CLIENTS, serving, candidate)))
    return judge(trial, recent or (serving, candidate), CLASSES, settings)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1))
def test_macro_f1_is_scikit_learns_over_the_classes_present(pairs):
    truth, said = np.array(pairs).T
    expected = f1_score(truth, said, labels=np.unique(truth), average="macro")
    groups = np.arange(len(truth)) % 3

    assert Confusion.of(truth, said, 5).macro_f1 == pytest.approx(expected)
    assert Confusion.resampled(truth, said, 5, groups, np.ones((1, 3))).macro_f1 == pytest.approx(
        [expected]
    )


def test_a_clear_gain_is_verified_by_fresh_labels_only():
    serving, candidate = answers(a=0.5), answers()
    fresh = decide("fresh", serving, candidate)

    assert fresh.verdict == "verified"
    whole = fresh.findings[0]
    assert 0 < whole.change_low < whole.change < whole.change_high
    assert decide("old", serving, candidate).verdict == "unverified"
    assert decide("none", serving, candidate).verdict == "unverified"


def test_a_gain_within_the_noise_is_not_verified():
    worse, better = sorted((answers(1), answers(2)), key=lambda said: (said == TRUTH)[:120].sum())

    assert decide("fresh", worse, better, flows=120).verdict == "unverified"


def test_a_worse_candidate_is_refused_and_old_labels_allow_a_little_forgetting():
    serving, slightly, much = answers(), answers(a=0.87), answers(a=0.75)

    assert decide("fresh", serving, slightly).verdict == "refused"
    assert decide("old", serving, slightly).verdict == "unverified"
    assert decide("old", serving, much).verdict == "refused"


def test_no_gain_elsewhere_pays_for_a_class_that_loses_five_points():
    decision = decide("fresh", answers(a=0.4), answers(b=0.8))

    assert decision.findings[0].change > 0.1
    assert decision.verdict == "refused"
    assert "recall of b falls" in decision.reason
    assert [f.label for f in decision.findings if not f.passed] == [None, "b"]


@pytest.mark.parametrize(
    ("after", "problem"),
    [(np.where(TRUTH == "c", "a", TRUTH), "c collapses"), (np.roll(TRUTH, 1), "changes 100%")],
)
def test_with_no_labels_a_collapse_is_refused(after, problem):
    decision = decide("none", TRUTH, after)

    assert decision.verdict == "refused"
    assert problem in decision.reason


def test_a_gate_that_is_off_passes_anything_as_unverified():
    decision = decide("fresh", answers(), answers(a=0), settings=GateSettings(enabled=False))

    assert decision.verdict == "unverified"


def test_many_labels_from_one_client_are_not_enough():
    assert has_enough(list(CLIENTS), SETTINGS)
    assert not has_enough(["one"] * 1000, SETTINGS)


def test_a_class_is_past_repair_if_labels_show_it_or_its_drift_outlasts_an_evolution():
    def needy(evidence, now, before):
        decision = decide(evidence, answers(a=0.2), answers(a=0.3))
        mark_past_repair(decision, now, before, SETTINGS)
        return [finding.label for finding in decision.findings[1:] if finding.needs_labels]

    assert needy("fresh", now=["b"], before=["b"]) == ["a"]
    assert needy("old", now=["b", "c"], before=["b"]) == ["b"]


@pytest.mark.parametrize(("flows", "changed"), [(45, 1), (4, 0)])
def test_few_labels_give_an_interval_that_holds_zero_and_is_wide(flows, changed):
    truth = np.array(["a"] * flows, dtype=object)
    serving = np.where(np.arange(flows) < changed, "b", truth)
    trial = Trial("fresh", truth, np.arange(flows).astype(str), serving, truth)

    for finding in judge(trial, (serving, truth), CLASSES, SETTINGS).findings[:2]:
        assert finding.change_low < -1 / flows < 1 / flows < finding.change_high


def test_a_candidate_that_rejects_the_labelled_flows_is_refused():
    trial = Trial("fresh", TRUTH, CLIENTS, answers(), answers(), more_rejected=0.4)

    decision = judge(trial, (TRUTH, TRUTH), CLASSES, SETTINGS)

    assert (decision.verdict, "unknown for 40% more" in decision.reason) == ("refused", True)
