# ruff: noqa: F811 (the imported fixture is named again as an argument)
import subprocess
import sys
from datetime import UTC, datetime

from flowdrift.stages import drift_window
from flowdrift.stages.context import DayRange
from flowdrift.synthetic.traffic import UPDATED_APPS
from flowdrift.tables.drift import DRIFT_WINDOWS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.drift import read_open_drift
from tests.conftest import ROOT
from tests.snapshots import snapshot
from tests.stages.judged_warehouse import (
    CALM,
    SCENARIO,
    UPDATED,
    add,
    flows_of,
    judged,  # noqa: F401
    opened,
)


def test_the_updated_apps_and_no_others_are_severe_on_small_data(judged):
    drift = read_open_drift(judged.warehouse, judged.registry.serving().model_id)
    earlier = judged.warehouse.read(DRIFT_WINDOWS, days=SCENARIO.days[:2])

    assert set(earlier["state"].to_pylist()) == {"stable"}
    assert drift.severe_classes == sorted(UPDATED_APPS)
    assert (drift.day, drift.model_drifted, drift.fault_days) == (UPDATED, True, {})


def test_fail_on_speaks_of_the_newest_or_the_named_days_even_if_nothing_is_due(judged, cli):
    assert cli("drift-window").status == 0
    assert cli("drift-window", "--fail-on", "severe").status == 4
    assert cli("drift-window", "--fail-on", "mild", "--from", CALM).status == 4
    assert cli("drift-window", "--fail-on", "mild", "--day", CALM).status == 0


def test_days_judged_one_at_a_time_or_out_of_order_end_as_those_judged_together(judged):
    together = snapshot(judged.settings.warehouse)
    other = opened(judged.settings.warehouse, drift={"min_flows": 10**6})
    drift_window.run(other, DayRange())
    assert snapshot(judged.settings.warehouse) != together

    context = opened(judged.settings.warehouse)
    drift_window.run(context, DayRange(UPDATED, UPDATED, redo=True))
    for day in SCENARIO.days:
        assert drift_window.run(context, DayRange(last=day)).facts["judged"] == [day]

    assert snapshot(judged.settings.warehouse) == together


def test_a_day_with_unscored_flows_is_skipped_and_listed_or_if_named_refused(judged, cli):
    add(judged, FLOWS, list(flows_of(UPDATED, sensor="late")))

    skipped, named = cli("drift-window", "--json"), cli("drift-window", "--day", UPDATED)

    assert (skipped.status, skipped.json["not_ready"]) == (0, [str(UPDATED)])
    assert (named.status, "Run `flowdrift infer`" in named.err) == (1, True)


def test_the_papers_rule_is_one_setting_away(judged):
    rule = {"rule": "paper", "paper": {"window_hours": 6, "levels": {"mild": 20, "severe": 40}}}

    drift_window.run(opened(judged.settings.warehouse, drift=rule), DayRange())

    rows = [row for row in judged.warehouse.read(DRIFT_WINDOWS).to_pylist() if row["label"]]
    assert {row["rule"] for row in rows} == {"paper"}
    severe = [row for row in rows if row["state"] == "severe" and row["day"] == UPDATED]
    assert severe
    assert all((row["window_end"] - row["window_start"]).seconds == 6 * 3600 for row in severe)
    assert all(row["window_end"] > datetime(2025, 3, 3, tzinfo=UTC) for row in severe)


def test_a_bare_spark_submit_runs_the_job(judged, tmp_path):
    judged.warehouse.replace(DRIFT_WINDOWS, [])
    job = [
        "spark-submit",
        ROOT / "jobs/drift_window.py",
        "--from",
        str(CALM),
        "--fail-on",
        "severe",
    ]

    done = subprocess.run(job, cwd=tmp_path, capture_output=True, text=True, timeout=300)

    assert done.returncode == 4, done.stdout + done.stderr
    assert all(app in done.stdout for app in UPDATED_APPS)
    assert list(judged.warehouse.rows_by_day(DRIFT_WINDOWS)) == [CALM, UPDATED]


def test_it_needs_no_torch_no_spark_and_no_flows(judged, tmp_path):
    for table in ("flows", "predictions", "labels"):
        for file in (tmp_path / "warehouse" / table).glob("day=*/**/*.parquet"):
            file.unlink()
    program = (
        "import sys; from flowdrift.cli import main;"
        f"assert main(['drift-window', '--day', '{UPDATED}']) == 0;"
        "assert not {'torch', 'pyspark'} & set(sys.modules)"
    )

    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
