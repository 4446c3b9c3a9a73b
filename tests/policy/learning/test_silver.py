import numpy as np
import pyarrow as pa
import pytest

from flowdrift.policy.learning.queue import pick_questions
from flowdrift.policy.learning.silver import confident_samples, evidence_samples
from flowdrift.settings.learning import PAPER_RECIPE, EvolveSettings
from tests.training.made_up_flows import APPS, DAYS, day_of_flows, with_column

FLOWS = day_of_flows(DAYS[0])
TRUTH = FLOWS["truth"].to_numpy()
NO_TEXT = pa.nulls(FLOWS.num_rows, pa.string())
RECENT = FLOWS.append_column("label", NO_TEXT).append_column("source", NO_TEXT)
NOBODY = np.zeros(FLOWS.num_rows, bool)
IS_FIRST = np.arange(FLOWS.num_rows) % 8 == 0


def scores(best=TRUTH, confidence=0.95):
    confidence = np.broadcast_to(confidence, len(best))
    return pa.record_batch(
        {
            "label": best,
            "best_label": best,
            "confidence": confidence,
            "next_labels": [[app for app in APPS if app != name] for name in best],
            "next_probabilities": [[(1 - top) / 3] * 3 for top in confidence],
        }
    )


def choose(recent=RECENT, scored=None, strange=NOBODY):
    scored = (scored or scores()).append_column("unknown_probability", pa.array(0.95 * strange))
    return evidence_samples(recent, scored, APPS, EvolveSettings())


def test_neighbours_overrule_a_confident_error():
    mistaken = np.arange(len(TRUTH)) == 0

    silver = choose(scored=scores(np.where(mistaken, "shop", TRUTH)))

    assert silver.samples["label"].to_pylist() == TRUTH.tolist()
    first = silver.samples.slice(0, 1).to_pylist()[0]
    assert first["classes"] == ["chat"]
    assert first["weights"][0] > 3 > 0.1 > first["other_weight"] > 0


def test_being_alone_does_not_count_against_an_app_whose_flows_always_are():
    is_lone = IS_FIRST & (TRUTH == "chat")
    others = TRUTH != "shop"
    answers = np.where(is_lone, "shop", TRUTH)[others]

    silver = choose(RECENT.filter(others), scores(answers), NOBODY[others]).samples.filter(
        is_lone[others]
    )

    for row in silver.to_pylist():
        assert dict(zip(row["classes"], row["weights"], strict=True))["shop"] > 0.9
    assert silver.num_rows == 25


@pytest.mark.parametrize("clients", ["absent", "shuffled", "all at one address"])
def test_clients_that_say_nothing_give_no_silver(clients):
    if clients == "shuffled":
        order = np.random.default_rng(0).permutation(FLOWS.num_rows)
        silver = choose(scored=scores(TRUTH[order]))
    else:
        recent = with_column(
            RECENT, "client", [None if clients == "absent" else "nat"] * len(TRUTH)
        )
        silver = choose(with_column(recent, "start_time", [0] * len(TRUTH)))

    assert (silver.samples.num_rows, silver.strength) == (0, 0)


def test_a_strange_flow_among_a_known_apps_flows_is_taken_for_an_update():
    silver = choose(scored=scores(confidence=np.where(IS_FIRST, 0.4, 0.95)), strange=0.8 * IS_FIRST)

    assert "unknown" not in silver.samples["reason"].to_pylist()
    assert silver.samples["label"].to_pylist() == TRUTH.tolist()


def test_flows_of_a_new_app_weigh_for_no_class_though_one_of_them_passes_for_a_known_app():
    is_new = TRUTH == "shop"

    silver = choose(scored=scores(np.where(is_new, "mail", TRUTH)), strange=is_new & ~IS_FIRST)

    new = silver.samples.filter(is_new & ~IS_FIRST).to_pylist()
    assert {(r["reason"], r["label"], *r["classes"], r["other_weight"]) for r in new} == {
        ("unknown", "unknown", "unknown", 0)
    }
    assert silver.samples.filter(~is_new)["label"].to_pylist() == TRUTH[~is_new].tolist()


def test_labelled_flows_vote_and_mark_their_server_but_are_not_silver():
    recent = with_column(RECENT, "label", np.where(IS_FIRST, TRUTH, None))
    recent = with_column(
        with_column(recent, "server_ip", TRUTH), "client", map(str, range(len(TRUTH)))
    )

    silver = choose(recent, scores(np.roll(TRUTH, 8), confidence=0.5)).samples

    assert set(silver["reason"].to_pylist()) == {"server"}
    assert silver["label"].to_pylist() == TRUTH[~IS_FIRST].tolist()


def test_the_papers_rule_takes_four_fifths_of_the_answers_above_its_threshold():
    scored = scores(confidence=np.where(TRUTH == "chat", 0.997, 0.9971))

    silver = confident_samples(RECENT, scored, PAPER_RECIPE).samples

    assert set(silver["label"].to_pylist()) == set(APPS) - {"chat"}
    assert silver.num_rows == pytest.approx(0.8 * 600, abs=30)
    assert set(silver["other_weight"].to_pylist()) == {0}


def test_the_queue_asks_about_each_kind_of_flow_and_never_twice_about_one():
    kinds = np.repeat([0, 1, 2], [12, 10, 8])
    features = np.eye(3, dtype=np.float32)[kinds]

    assert kinds[pick_questions(features, 3)].tolist() == [0, 1, 2]
    assert len(set(pick_questions(features, 10))) == 10
