import pyarrow as pa
import pytest

from flowdrift.backtest.detectors.counts import confidence_counts, evidence_counts
from flowdrift.policy.drift.capture_fault import moved_counter
from flowdrift.policy.drift.days import Judge
from flowdrift.policy.drift.state import open_drift
from flowdrift.settings.drift import DriftSettings, InferSettings
from tests.policy.drift.worlds import APPS, LEARNED, Update, answers, day, drifted

TODAY = day(10)
EVERY_APP = [Update(app, 0.6, app, 0.5) for app in APPS]
SOUND = {
    "flows": 6000,
    "scored_flows": 5900,
    "payload_flows": 5950,
    "packets": 90_000,
    "no_start_flows": 50,
    "lossy_flows": 120,
    "long_packet_flows": 5000,
}
FAULTS = {
    "cut by a snap length": {"truncated_packets": 60_000},
    "one direction only": {"one_direction_flows": 5900},
    "lost segments": {"lossy_flows": 3000},
    "with a long packet": {"long_packet_flows": 0},
}


def judge(flows, counters):
    drift, infer, flows = DriftSettings(), InferSettings(), pa.concat_tables(flows)
    rows = Judge(
        model_id="m",
        classes=APPS,
        last_learned_day=LEARNED,
        settings=drift,
        held_out=evidence_counts(answers(LEARNED), drift, infer),
        evidence=evidence_counts(flows, drift, infer),
        confidence=confidence_counts(flows, infer),
        counters={TODAY: counters},
        usual_counters={"north": SOUND},
    ).judge(TODAY)
    return {row["label"]: row for row in rows}


@pytest.mark.parametrize("sign", FAULTS)
def test_a_shift_of_all_classes_together_with_a_counter_is_a_fault_and_no_drift(sign):
    rows = judge([answers(TODAY, updates=EVERY_APP)], {"north": SOUND | FAULTS[sign]})

    assert {row["state"] for row in rows.values()} == {"capture_fault"}
    assert sign in rows[None]["reason"]
    drift = open_drift(rows.values(), faults=rows.values())
    assert drift.fault_today and not drift.classes and not drift.model_drifted


def test_merged_segments_are_a_sign_only_where_their_usual_share_is_known():
    now = SOUND | {"merged_flows": 3000}

    assert "merged segments" in moved_counter(now, SOUND | {"merged_flows": 0})
    assert moved_counter(now, SOUND) is None


def test_the_same_shift_with_sound_counters_is_drift():
    rows = judge([answers(TODAY, updates=EVERY_APP)], {"north": SOUND})

    assert (rows[None]["state"], rows[None]["faulty_sensors"]) == ("severe", [])


def test_a_counter_that_moves_does_not_excuse_the_drift_of_one_app():
    rows = judge([answers(TODAY, updates=EVERY_APP[:1])], {"north": SOUND | {"lossy_flows": 3000}})

    assert (list(drifted(rows)), rows[None]["faulty_sensors"]) == (["app00"], [])


def test_the_sound_sensors_are_still_judged():
    flows = [
        answers(TODAY, updates=[Update("app01", 0.4, "app07", 0.999)]),
        answers(TODAY, seed=1, sensor="south", updates=EVERY_APP),
    ]

    rows = judge(flows, {"north": SOUND, "south": SOUND | FAULTS["one direction only"]})

    assert drifted(rows) == {"app01": "severe"}
    assert (rows[None]["faulty_sensors"], rows[None]["flows"]) == (["south"], len(flows[0]))


def test_a_sensor_whose_flows_all_lack_their_start_is_faulty_though_none_was_scored():
    blind = {"flows": 6000, "no_start_flows": 6000}

    rows = judge([answers(TODAY)], {"north": SOUND, "south": blind})

    assert rows[None]["faulty_sensors"] == ["south"]
