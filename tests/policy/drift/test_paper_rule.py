from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from flowdrift.backtest.detectors.counts import confidence_counts
from flowdrift.backtest.detectors.scoring import replay
from flowdrift.policy.drift.paper_rule import paper_windows
from flowdrift.settings.drift import DriftSettings, InferSettings
from tests.policy.drift.worlds import LEARNED, answers

START = datetime(2025, 3, 10, tzinfo=UTC)
BANDS = [{"below": 0.997, "points": 1}, {"below": 0.9, "points": 2}, {"below": 0.5, "points": 4}]


def paper(hours):
    rule = {
        "window_hours": hours,
        "levels": {"mild": 5, "severe": 12},
        "class_levels": {"b": {"mild": 1, "severe": 7}},
    }
    return DriftSettings(rule="paper", bands=BANDS, paper=rule)


def as_table(flows):
    return pa.Table.from_pylist(
        [
            {
                "day": (time := START + timedelta(minutes=minute)).date(),
                "start_time": time,
                "sensor": "north",
                "client": "someone",
                "label": label,
                "best_label": label,
                "confidence": confidence,
                "next_labels": ["other"],
            }
            for minute, label, confidence in flows
        ]
    )


def flow_by_flow(flows, drift, slice_minutes):
    """The paper's rule as it is written, on a clock that ticks once a slice."""
    windows, newest = [], {}
    for minute, label, confidence in sorted(flows):
        time = START + timedelta(minutes=minute - minute % slice_minutes)
        points = sum(band.points for band in drift.bands if confidence < band.below)
        if label in newest and time < newest[label]["end"]:
            newest[label]["points"] += points
        elif points:
            end = time + timedelta(hours=drift.paper.window_hours)
            newest[label] = {"label": label, "start": time, "end": end, "points": points}
            windows.append(newest[label])
    for window in windows:
        levels = drift.paper.class_levels.get(window["label"], drift.paper.levels)
        passed = (window["points"] >= levels.mild) + (window["points"] >= levels.severe)
        window["state"] = ("stable", "mild", "severe")[passed]
    return sorted(tuple(window.values()) for window in windows)


confidences = st.floats(0, 1) | st.sampled_from([0.5, 0.9, 0.997, 0.9969999, 0.4999999, 1.0])
some_flows = st.lists(
    st.tuples(st.integers(0, 4 * 24 * 60), st.sampled_from("abc"), confidences), min_size=1
)


@settings(max_examples=60)
@given(some_flows, st.sampled_from([1, 5, 24, 60]), st.sampled_from([1, 15, 60]))
def test_windows_from_counts_equal_those_from_single_flows(flows, hours, slice_minutes):
    counts = confidence_counts(as_table(flows), InferSettings(slice_minutes=slice_minutes))

    windows = paper_windows(counts, paper(hours))

    found = sorted((w.label, w.start, w.end, w.points, w.state) for w in windows)
    assert found == flow_by_flow(flows, paper(hours), slice_minutes)


def stored(flows, hours):
    rows = replay(answers(LEARNED, 5), as_table(flows), "abc", paper(hours), InferSettings())
    return {(row["day"].day, row["label"]): row for row in rows}


def test_a_window_that_crosses_midnight_is_stored_on_the_day_that_it_closes():
    rows = stored([(23 * 60, "a", 0.4), (25 * 60, "a", 0.4), (29 * 60, "a", 1.0)], hours=5)

    assert (10, "a") not in rows
    assert (rows[11, "a"]["state"], rows[11, "a"]["score"]) == ("severe", 14)
    assert rows[11, "a"]["window_end"] == START + timedelta(hours=28)


def test_a_window_that_closes_on_a_day_without_flows_is_not_lost():
    rows = stored([(23 * 60, "a", 0.4), (4 * 24 * 60, "c", 1.0)], hours=5)

    assert rows[14, "c"]["state"] == "stable"
    assert rows[14, None]["reason"].startswith("The model as a whole is stable: 1 of 2")


def test_many_mildly_drifted_classes_are_drift_of_the_whole_model():
    rows = stored([(0, "a", 0.4), (0, "b", 0.95), (0, "c", 1.0)], hours=5)

    assert [rows[10, label]["state"] for label in "abc"] == ["mild", "mild", "stable"]
    assert rows[10, None]["state"] == "severe"


def test_a_threshold_inside_a_bucket_is_refused_since_counts_could_not_keep_to_it():
    with pytest.raises(ValidationError, match="multiple of"):
        DriftSettings(bands=[{"below": 0.83}])
