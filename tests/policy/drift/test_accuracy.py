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


def test_labels_are_preferred_to_rules_once_there_are_enough():
    by_rules = answers(day(10), labelled=0.3)

    def basis(share):
        gold = answers(day(10), seed=1, labelled=share, source="gold")
        return accuracy_of(pa.concat_tables([by_rules, gold])).basis

    assert (basis(0.001), basis(0.02)) == ("rules", "labels")


def test_a_flow_labelled_unknown_is_right_only_if_answered_unknown():
    flows = answers(day(10), labelled=1, source="analyst")
    flows = with_column(flows, "truth", pa.repeat("unknown", len(flows)))

    expected = pc.mean(pc.equal(flows["label"], "unknown")).as_py()

    assert abs(accuracy_of(flows).estimate - expected) < 1e-9
