import pyarrow as pa

from tests.policy.drift.worlds import APPS, LEARNED, Update, answers, day, drifted, judged, verdicts

# The model is far less sure of this sensor's traffic, and always was.
OTHER_TRAFFIC = [Update(app, 0.5, app, 0.6, unknown=True) for app in APPS]
UPDATE = Update("app01", 0.4, "app07", 0.999)


def south(when, *updates, clients=400):
    updates = [*OTHER_TRAFFIC, *updates]
    return answers(when, clients, seed=1, sensor="south", updates=updates, labelled=0.3)


def test_a_new_sensor_with_other_traffic_is_no_drift_and_is_watched_from_its_second_day():
    days = [day(number) for number in (10, 11, 12, 13)]
    flows = [*map(answers, days), *map(south, days[:3]), south(days[3], UPDATE)]

    by_day = judged(*flows)

    assert [drifted(by_day[when]) for when in days[:3]] == [{}, {}, {}]
    assert "a reference: south." in by_day[days[0]][None]["reason"]
    assert [by_day[when][None]["flows"] for when in days[:2]] == [6000, 12_000]
    assert by_day[days[3]]["app01"]["state"] == "severe"


def test_a_few_first_flows_are_no_reference():
    by_day = judged(answers(day(10)), south(day(10), clients=2), answers(day(11)), south(day(11)))

    assert (drifted(by_day[day(11)]), by_day[day(11)][None]["flows"]) == ({}, 6000)


def test_a_new_sensor_hides_no_drift_at_the_others():
    assert drifted(verdicts(answers(day(10), updates=[UPDATE]), south(day(10)))) == {
        "app01": "severe"
    }


def test_a_sensor_that_falls_silent_or_grows_is_no_drift():
    both = pa.concat_tables([answers(LEARNED), south(LEARNED)])

    alone = verdicts(south(day(10)), reference=both)
    grown = verdicts(answers(day(10)), south(day(10), clients=2000), reference=both)

    assert (drifted(alone), drifted(grown)) == ({}, {})
    assert alone[None]["state"] == grown[None]["state"] == "stable"
