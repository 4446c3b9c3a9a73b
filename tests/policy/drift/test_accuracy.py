import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.backtest.detectors.counts import evidence_counts
from flowdrift.policy.drift.accuracy import estimate_accuracy
from flowdrift.settings.drift import DriftSettings, InferSettings
from tests.policy.drift.worlds import Update, answers, day, verdicts, with_column


def accuracy_of(flows):
    return estimate_accuracy(evidence_counts(flows, DriftSettings(), InferSettings()))


def test_the_interval_covers_the_truth_when_labels_come_from_few_whole_clients():
    update = [Update(app, 0.8, "app07", 0.999) for app in ("app01", "app02", "app03")]
    flows = answers(day(10), 1600, updates=update, labelled=1, source="gold")
    truth = pc.mean(pc.equal(flows["truth"], flows["best_label"])).as_py()

    estimates = [accuracy_of(flows.slice(first, 600)) for first in range(0, len(flows), 600)]

    assert sum(estimate.low <= truth <= estimate.high for estimate in estimates) >= 36
    assert all(estimate.high - estimate.low < 0.5 for estimate in estimates)


def test_with_no_labels_accuracy_is_not_told_however_sure_the_model_is():
    whole = verdicts(answers(day(10)))[None]

    assert whole["mean_confidence"] > 0.9
    assert "accuracy" not in whole
    assert "accuracy cannot be told" in whole["reason"]


def test_agreement_with_rules_is_never_called_accuracy_and_each_figure_says_what_it_covers():
    by_rules = answers(day(10), labelled=0.3)
    gold = answers(day(10), seed=1, labelled=0.1, source="gold")

    rules_only, both = verdicts(by_rules)[None], verdicts(by_rules, gold)[None]

    assert "accuracy" not in rules_only
    assert rules_only["rule_agreement"] > 0.9
    assert "right on" not in rules_only["reason"]
    assert "31% of those scored; that says nothing of the others" in rules_only["reason"]
    assert both["labelled_flows"] == len(gold) - gold["source"].null_count
    assert "which are 5% of the scored flows" in both["reason"]


def test_a_flow_labelled_unknown_is_right_only_if_answered_unknown():
    flows = answers(day(10), labelled=1, source="analyst")
    flows = with_column(flows, "truth", pa.repeat("unknown", len(flows)))

    expected = pc.mean(pc.equal(flows["label"], "unknown")).as_py()

    assert abs(accuracy_of(flows).estimate - expected) < 1e-9
