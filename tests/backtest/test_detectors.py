import sys

import pyarrow as pa
import pytest

from flowdrift.backtest.detectors.scoring import Truth, score_detectors
from flowdrift.settings.drift import DriftSettings, InferSettings
from tests.policy.drift.worlds import LEARNED, Update, answers, day


@pytest.fixture(scope="module")
def scored():
    sure_mistakes = [Update("app01", 0.4, "app07", 0.999), Update("app02", 0.4, "app08", 0.999)]
    later = [answers(day(n), 200, updates=sure_mistakes * (n >= 11)) for n in (10, 11, 12)]
    return pa.concat_tables([answers(LEARNED, 2000), *later]).drop_columns("source")


def test_only_ours_finds_mistakes_that_leave_confidence_as_it_was(scored):
    pytest.importorskip("river")

    report = score_detectors(scored, [LEARNED], DriftSettings(), InferSettings())

    rows = {(row["detector"], row["threshold"]): row for row in report.rows}
    ours = rows["flowdrift", "mild or severe"]
    assert (ours["drifted"], ours["missed"], ours["mean_delay_days"]) == (2, 0, 0)
    for peer in ("paper's rule", "Kolmogorov-Smirnov", "ADWIN"):
        assert rows[peer, "same false alarms"]["missed"] >= 1
        assert rows[peer, "same false alarms"]["false_alarms"] <= ours["false_alarms"]


def test_without_river_adwin_is_left_out_and_that_is_said(scored, monkeypatch):
    monkeypatch.setitem(sys.modules, "river.drift", None)

    report = score_detectors(scored, [LEARNED], DriftSettings(), InferSettings())

    assert "ADWIN" not in {row["detector"] for row in report.rows}
    assert "flowdrift[peers]" in report.notes[0]


def test_an_alarm_counts_as_found_only_on_the_first_two_days_of_the_fall():
    days = [day(n) for n in (1, 2, 5, 6)]
    truth = Truth(days, [("c", d) for d in days], onsets={"a": days[1], "b": days[0], "d": days[1]})

    score = truth.score({("a", days[2]), ("b", days[3]), ("c", days[0]), ("d", days[0])})

    assert score == {
        "false_alarms": 0.25,
        "drifted": 3,
        "found_in_two_days": 1,
        "missed": 2,
        "mean_delay_days": 2,
    }
