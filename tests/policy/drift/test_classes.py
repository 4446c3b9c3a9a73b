import numpy as np
import pyarrow as pa
import pytest

from tests.policy.drift.worlds import (
    APPS,
    LEARNED,
    Update,
    answers,
    day,
    drifted,
    judged,
    verdicts,
    with_column,
)

LATER = day(10)


def without_clients(flows):
    return with_column(flows, "client", pa.nulls(len(flows), pa.string()))


@pytest.mark.parametrize(
    ("clients", "weights"),
    [(400, None), (60, None), (4000, None), (400, {"app03": 5})],
    ids=["usual", "thin", "tenfold", "one app booms"],
)
def test_with_no_drift_alarms_keep_to_their_rate_and_spare_the_whole_model(clients, weights):
    alarms = []
    for seed in range(12):
        reference = answers(LEARNED, 80, seed=seed, labelled=0.3)
        flows = answers(LATER, clients, seed=seed, weights=weights, labelled=0.3)
        found = drifted(verdicts(flows, reference=reference))
        assert None not in found
        alarms += [app in found for app in APPS]

    assert np.mean(alarms) <= 0.02


def test_falling_confidence_is_drift_with_its_evidence():
    update = Update("app01", 0.6, "app01", confidence=0.6)

    by_label = verdicts(without_clients(answers(LATER, updates=[update])))

    assert drifted(by_label) == {"app01": "severe"}
    row = by_label["app01"]
    assert (row["witness"], row["since"]) == ("confidence", LATER)
    assert row["doubt"] > 0.55 > 0.2 > row["reference_doubt"]
    assert row["reason"].startswith(f"app01 has drifted severely since {LATER}: ")


def test_confident_mistakes_are_laid_at_the_right_class_by_the_clients_other_flows():
    update = Update("app01", 0.35, "app07", confidence=0.999)
    # Each client runs two apps, so no single burst tells which of them is to blame.
    flows = answers(LATER, 800, updates=[update])
    reference = answers(LEARNED, 800)

    def paired(table):
        first = np.arange(len(table)) // 30 * 30
        table = with_column(table, "client", table["client"].take(first))
        return with_column(table, "start_time", table["start_time"].take(first))

    by_label = verdicts(paired(flows), reference=paired(reference))

    assert list(drifted(by_label)) == ["app01"]
    row = by_label["app01"]
    assert (row["witness"], row["taken_by"]) == ("neighbours", ["app07"])
    assert row["reason"].endswith("its flows go to app07.")


def test_clients_behind_a_shared_address_are_no_neighbours():
    flows = answers(LATER)
    shuffled = np.random.default_rng(0).permutation(len(flows))
    for name in ("client", "start_time"):
        flows = with_column(flows, name, flows[name].take(shuffled))

    by_label = verdicts(flows)

    assert not drifted(by_label)
    assert not any("neighbour_agreement" in row for row in by_label.values())


def test_an_app_taken_wholly_and_confidently_for_another_is_found_by_its_share():
    by_label = verdicts(answers(LATER, updates=[Update("app01", 1.0, "app07", 0.999)]))

    assert drifted(by_label) == {"app01": "severe"}
    assert by_label["app01"]["witness"] == "share"
    assert by_label["app01"]["taken_by"][0] == "app07"


def test_name_rules_find_confident_mistakes_where_there_are_no_clients():
    flows = answers(LATER, updates=[Update("app01", 0.4, "app07", 0.999)], labelled=0.3)

    by_label = verdicts(without_clients(flows))

    assert drifted(by_label) == {"app01": "severe"}
    assert by_label["app01"]["witness"] == "rules"
    assert by_label["app01"]["label_agreement"] == pytest.approx(0.57, abs=0.1)


def test_gold_labels_of_the_reference_stand_in_for_rules_that_came_later():
    flows = answers(LATER, updates=[Update("app01", 0.4, "app07", 0.999)], labelled=0.3)
    reference = answers(LEARNED, labelled=1, source="gold")

    assert verdicts(without_clients(flows), reference=reference)["app01"]["witness"] == "rules"


def test_a_class_that_only_receives_doubtful_flows_is_not_severe():
    flows = answers(LATER, updates=[Update("app01", 0.5, "app07", 0.6)], labelled=0.3)

    assert drifted(verdicts(flows)) == {"app01": "severe", "app07": "mild"}


def test_many_more_unknown_flows_are_drift_of_the_whole_model():
    new_app = answers(LATER, 100, seed=1, updates=[Update(a, 1, a, 0.999, True) for a in APPS])

    whole = verdicts(answers(LATER), new_app)[None]

    assert whole["state"] in ("mild", "severe")
    assert whole["unknown_share"] == pytest.approx(0.21, abs=0.02)
    assert "of flows are unknown" in whole["reason"]


def test_a_labelled_app_that_the_model_never_learned_is_severe():
    new_app = answers(LATER, 30, seed=1, weights=dict.fromkeys(APPS[1:], 0), labelled=1)
    new_app = with_column(new_app, "truth", pa.repeat("newcomer", len(new_app)))

    row = verdicts(answers(LATER), new_app)["newcomer"]

    assert (row["state"], row["taken_by"]) == ("severe", ["app00"])


def test_one_noisy_client_neither_raises_an_alarm_nor_hides_one():
    noise = [Update(app, 1.0, "app02", 0.3, unknown=True) for app in APPS]
    noisy = answers(LATER, 1, seed=9, updates=noise, flows=100_000, labelled=0.3)
    update = Update("app02", 0.6, "app02", confidence=0.6)

    assert drifted(verdicts(answers(LATER), noisy)) == {}
    assert "app02" in drifted(verdicts(answers(LATER, updates=[update]), noisy))


@pytest.mark.parametrize(("updated", "state"), [(1, "stable"), (3, "mild"), (6, "severe")])
def test_the_whole_model_drifts_when_many_classes_do(updated, state):
    updates = [Update(app, 0.6, app, 0.6) for app in APPS[:updated]]

    assert verdicts(answers(LATER, 2000, updates=updates))[None]["state"] == state


def test_too_few_flows_is_never_called_stable():
    by_label = verdicts(answers(LATER, 3, flows=500))

    assert {by_label[label]["state"] for label in (None, *APPS)} == {"too_few_flows"}


def test_a_thin_class_is_judged_over_several_days():
    reference = answers(LEARNED, 2000, weights={"app05": 0.1}, flows=4)
    days = [answers(day(n), weights={"app05": 0.1}, flows=4) for n in range(10, 15)]

    by_day = judged(*days, reference=reference, min_flows=60)

    assert by_day[day(10)]["app05"]["state"] == "too_few_flows"
    thin, usual = by_day[day(14)]["app05"], by_day[day(14)]["app00"]
    assert thin["state"] == "stable"
    assert thin["window_start"].date() < usual["window_start"].date() == day(14)


def test_since_is_the_first_day_of_the_unbroken_run():
    update = [Update("app01", 0.6, "app07", 0.6)]
    days = [answers(day(n), updates=update * (n != 11)) for n in (10, 11, 12, 13)]

    since = [by_label["app01"]["since"] for by_label in judged(*days).values()]

    assert since == [day(10), None, day(12), day(12)]


def test_stable_days_of_the_first_week_make_up_for_a_thin_reference():
    reference = answers(LEARNED, 1)
    update = [Update("app01", 0.3, "app07", 0.6)]

    by_day = judged(answers(day(1)), answers(day(2), updates=update), reference=reference)

    assert by_day[day(1)]["app01"]["state"] == "too_few_flows"
    assert by_day[day(2)]["app01"]["state"] == "severe"


def test_drift_in_the_first_week_never_becomes_the_reference():
    update = [Update("app01", 0.4, "app07", 0.6), Update("app02", 1, "app08", 0.999)]

    by_label = verdicts(*(answers(day(n), updates=update) for n in range(1, 10)))

    assert [by_label[app]["since"] for app in ("app01", "app02")] == [day(1), day(1)]


def test_a_class_can_have_levels_of_its_own():
    flows = answers(LATER, updates=[Update("app01", 0.3, "app07", 0.999)])
    levels = {"app01": {"mild": 0.1, "severe": 0.9}}

    assert verdicts(flows)["app01"]["state"] == "severe"
    assert verdicts(flows, class_levels=levels)["app01"]["state"] == "mild"
