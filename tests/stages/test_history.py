# ruff: noqa: F811 (the imported fixture is named again as an argument)
"""Late, odd and damaged data change no more than they must."""

from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import pytest

from flowdrift.stages import drift_window, nightly
from flowdrift.stages.context import DayRange
from flowdrift.stages.infer import infer
from flowdrift.stages.operate import maintain
from flowdrift.synthetic.traffic import UPDATED_APPS
from flowdrift.tables.classification import ANSWERS, PREDICTIONS
from flowdrift.tables.drift import DRIFT_WINDOWS
from flowdrift.tables.traffic import FLOWS, FUTURE_FLOWS
from flowdrift.warehouse.deliveries import Deliveries
from flowdrift.warehouse.drift import read_open_drift
from tests.snapshots import differing_tables, snapshot
from tests.stages.infer.test_infer import promote_another_model
from tests.stages.judged_warehouse import (
    CALM,
    LEARNED,
    UPDATED,
    add,
    flows_of,
    judged,  # noqa: F401
    opened,
)

NEXT = UPDATED + timedelta(1)


def moved(day, count=None, hour=12, **changes):
    """Flows from before the update, as if seen on another day."""
    start = datetime.combine(day, time(hour), UTC)
    return [
        flow | {"day": day, "start_time": start, "flow_id": f"{day} {hour} {number}"} | changes
        for number, flow in enumerate(list(flows_of(CALM))[1:][:count])
    ]


def scorers(context, day):
    return set(context.warehouse.read(PREDICTIONS, days=[day])["model_id"].to_pylist())


def test_late_flows_go_to_the_model_that_served_and_its_severe_verdict_stays(judged, cli):
    first, second = judged.registry.serving(), promote_another_model(judged)
    scored = judged.warehouse.rows_by_day(PREDICTIONS)[UPDATED]
    add(judged, FLOWS, moved(UPDATED, 2) + moved(NEXT, 50))

    infer.run(judged, DayRange())
    drift_window.run(judged, DayRange())

    assert (scorers(judged, UPDATED), scorers(judged, NEXT)) == (
        {first.model_id},
        {second.model_id},
    )
    assert judged.warehouse.rows_by_day(PREDICTIONS)[UPDATED] == scored + 2
    severe = f"FROM class_health WHERE day = '{UPDATED}' AND state = 'severe' ORDER BY label"
    assert [row["label"] for row in cli("sql", severe, "--json").json] == sorted(UPDATED_APPS)


def test_a_retired_day_is_closed_even_to_flows_that_reach_the_table(judged):
    context = opened(judged.settings.warehouse, maintain={"keep_days": {"flows": 2}})
    maintain.run(context, now=datetime.combine(NEXT, time(6), UTC))
    before = snapshot(context.settings.warehouse)
    add(context, FLOWS, moved(LEARNED, 2))

    assert context.staleness.closed_days() == {LEARNED}
    assert infer.run(context, DayRange()).idle
    assert drift_window.run(context, DayRange()).idle
    assert differing_tables(before, snapshot(context.settings.warehouse)) == ["flows"]
    assert list(context.warehouse.rows_by_day(ANSWERS)) == [CALM, UPDATED]


@pytest.mark.parametrize("table", [FUTURE_FLOWS, FLOWS], ids=lambda table: table.name)
def test_flows_from_the_future_are_retired_by_the_age_of_their_files(context, table):
    context.warehouse.append(table, moved(date(2099, 1, 1), 2))
    context = opened(context.settings.warehouse, maintain={"keep_days": {"flows": 30}})

    for days_later, kept in ((29, 2), (32, 0)):
        maintain.run(context, now=datetime.now(UTC) + timedelta(days_later))
        assert context.warehouse.read(table).num_rows == kept


def test_no_odd_date_closes_the_open_drift(judged, cli):
    future, stray, archive = date(2099, 1, 1), date(2025, 9, 9), date(2019, 1, 1)
    add(judged, FLOWS, moved(future) + moved(stray, 3) + moved(archive, 300))
    # Release 0.2.0 would have judged it.
    calm = judged.warehouse.read(DRIFT_WINDOWS, days=[CALM]).to_pylist()
    judged.warehouse.append(DRIFT_WINDOWS, [row | {"day": future} for row in calm])

    assert cli("infer").status == 0
    assert cli("drift-window", "--fail-on", "severe").status == 4

    assert set(judged.warehouse.rows_by_day(PREDICTIONS)) == {
        archive,
        LEARNED,
        CALM,
        UPDATED,
        stray,
    }
    drift = read_open_drift(judged.warehouse, judged.registry.serving().model_id)
    assert (drift.day, drift.severe_classes) == (UPDATED, sorted(UPDATED_APPS))
    status = cli("status", "--json").json
    assert (status["newest_day"], status["future_days"]) == (str(UPDATED), [str(future)])
    cli("report", "--out", "page.html")
    assert f"{LEARNED} to {UPDATED}." in Path("page.html").read_text()


def test_the_first_minutes_of_a_day_do_not_tie_it_to_tonights_model(judged):
    def finished():
        return judged.finished_days(datetime.now(UTC), Deliveries.read(judged.warehouse))

    add(judged, FLOWS, moved(NEXT, 20, hour=0))
    assert NEXT not in finished()
    add(judged, FLOWS, moved(NEXT, 20, hour=15))
    assert NEXT in finished()


def test_a_sensor_that_cannot_be_reached_fails_the_night_but_not_its_evolution(judged, tmp_path):
    sources = [{"path": str(tmp_path / "unmounted"), "sensor": "south"}]
    quick = {"min_steps": 10, "epochs": 2, "rounds": 1}
    context = opened(judged.settings.warehouse, ingest={"sources": sources}, evolve=quick)

    night = nightly.run(context)

    assert (night.exit_status, len(night.facts["failures"])) == (1, 1)
    assert [model.last_day for model in context.registry.models.values()] == [LEARNED, UPDATED]


def truncate(content):
    return content[: len(content) // 2]


def overwrite_the_middle(content):
    third = len(content) // 3
    return content[:100] + bytes(2 * third) + content[100 + 2 * third :]


@pytest.mark.parametrize("harm", [truncate, overwrite_the_middle])
def test_a_damaged_file_is_named_and_the_other_days_go_on(judged, cli, harm):
    [(_, _, location)] = judged.warehouse.files_of_days(FLOWS, [CALM])
    file = Path(location.path)
    sound = file.read_bytes()
    file.write_bytes(harm(sound))
    add(judged, FLOWS, moved(CALM, 2) + moved(NEXT, 50))

    result = cli("infer")

    assert (result.status, f"{file} is damaged" in result.out) == (3, True), result.err
    assert judged.warehouse.rows_by_day(PREDICTIONS)[NEXT] == 50
    status = cli("status")
    assert (status.status, str(file) in status.out) == (1, True)

    file.write_bytes(sound)
    assert cli("status", "--json").json["damaged_files"] == []
    assert cli("infer", "--json").json["days"][0]["day"] == str(CALM)


def test_an_old_damaged_file_and_a_rule_edit_keep_no_new_day_from_being_scored(judged, cli):
    [(_, _, location)] = judged.warehouse.files_of_days(FLOWS, [LEARNED])
    file = Path(location.path)
    file.write_bytes(truncate(file.read_bytes()))
    add(judged, FLOWS, moved(NEXT, 400))
    promote_another_model(judged)
    Path("rules.csv").write_text("name,label\nchat.example,chat\n")
    Path("settings.toml").write_text("[label]\nrules = 'rules.csv'\n[evolve]\nwhen = 'model'")

    first, second = (cli("nightly", "--config", "settings.toml") for _ in range(2))

    assert (first.status, first.out.count(f"{file} is damaged")) == (3, 1), first.out
    assert "Traceback" not in first.err
    assert NEXT in judged.warehouse.rows_by_day(DRIFT_WINDOWS)
    assert (second.status, second.out) == (0, "Nothing was due.\n")
