import os
import re
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime, time, timedelta

import pandas as pd
import pytest

from flowdrift.api import Classifier
from flowdrift.settings.loading import load_settings
from flowdrift.stages import nightly
from flowdrift.stages.context import Context
from flowdrift.stages.operate import status
from flowdrift.synthetic.samples import write_capture
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.drift import DRIFT_WINDOWS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.store import Warehouse
from tests.conftest import ROOT
from tests.end_to_end.conftest import SCENARIO
from tests.snapshots import differing_tables, snapshot

FIRST, UPDATE, LAST = SCENARIO.days


def test_the_update_is_seen_and_repaired_by_the_next_day(demo_run):
    folder, shown = demo_run
    before, broken, repaired = (day["those_without_context"] for day in shown[-1].facts["accuracy"])
    assert broken < 0.9 < 0.97 < min(before, repaired)

    windows = Warehouse.open(folder / "warehouse").read(DRIFT_WINDOWS).to_pandas()
    severe = windows[(windows.state == "severe") & windows.label.notna()]
    assert set(severe.day) == {UPDATE}
    assert {"chat", "video"} <= set(severe.label)


def test_each_stage_run_again_leaves_the_same_tables(nights, cli):
    before = snapshot(nights)
    assert cli("nightly").out == "Nothing was due.\n"
    for arguments in (["ingest"], ["label", "--day", LAST], ["infer", "--day", LAST]):
        assert cli(*arguments).status == 0
    for arguments in (["drift-window", "--from", FIRST], ["evolve"], ["maintain"], ["nightly"]):
        assert cli(*arguments).status == 0
    assert differing_tables(before, snapshot(nights)) == []


def test_a_bare_spark_submit_judges_drift(nights, monkeypatch):
    monkeypatch.delenv("FLOWDRIFT_WAREHOUSE")
    monkeypatch.delenv("FLOWDRIFT_CONFIG")

    def submit(*arguments):
        command = ["spark-submit", ROOT / "jobs/drift_window.py", *map(str, arguments)]
        return subprocess.run(command, cwd=nights.parent, capture_output=True, text=True)

    bare, failing = submit(), submit("--day", UPDATE, "--fail-on", "severe")
    assert (bare.returncode, str(LAST) in bare.stdout) == (0, True), bare.stdout
    assert (failing.returncode, "video" in failing.stdout) == (4, True), failing.stdout


def test_spark_submit_writes_delta_with_no_flags(nights):
    before = snapshot(nights)
    command = ["spark-submit", ROOT / "jobs/label.py", "--day", str(LAST)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "labelled" in done.stdout) == (0, True), done.stdout
    assert differing_tables(before, snapshot(nights)) == []


def test_a_late_capture_is_scored_and_an_unfinished_day_waits(nights, configure, cli, tmp_path):
    today, late = LAST + timedelta(1), replace(SCENARIO, seed=1, clients=5)
    for day in (LAST, today):
        write_capture(tmp_path / f"late/{day}.pcap.gz", late.connections(day), "")
    configure(f"[[ingest.sources]]\npath = '{tmp_path / 'late'}'\nsensor = 'demo'")
    assert cli("ingest").status == 0
    assert cli("status", "--json").json["stale_days"]["infer"] == [str(LAST), str(today)]

    warehouse = Warehouse.open(nights)
    context = Context(load_settings(tmp_path / "settings.toml"), warehouse)
    nightly.run(context, now=datetime.combine(today, time(12), UTC))
    flows = warehouse.rows_by_day(FLOWS)
    assert flows[LAST] == 7 * (SCENARIO.clients + late.clients)
    assert warehouse.rows_by_day(PREDICTIONS) == {day: flows[day] for day in SCENARIO.days}


def test_rollback_after_vacuum_rescores_and_the_night_does_not_undo_it(nights, webhook, cli):
    warehouse = Warehouse.open(nights)
    for table in (FLOWS, PREDICTIONS):
        warehouse.delta(table).vacuum(0, dry_run=False, enforce_retention_duration=False)
    first, second = (model["model_id"] for model in cli("models", "--json").json["models"])

    undone = cli("rollback", "--json").json
    assert (undone["serving"], undone["withdrawn"], undone["days"]) == (first, second, [str(LAST)])
    assert warehouse.read(PREDICTIONS)["model_id"].unique().to_pylist() == [first]
    assert cli("nightly").status == 0
    assert cli("models", "--json").json["serving"] == first
    (drift,) = (alert for alert in webhook.alerts if alert["event"] == "drift")
    assert {"chat", "video"} <= set(drift["classes"])


def test_status_fails_once_a_night_is_missed(nights, cli):
    assert cli("status").status == 0
    context = Context(load_settings(None), Warehouse.open(nights))
    missed = status.run(context, now=datetime.now(UTC) + timedelta(days=2))
    assert (missed.exit_status, "MISSED" in missed.lines[1]) == (1, True)


def test_classify_needs_no_java_and_agrees_with_infer(nights, demo_run, tmp_path):
    capture = demo_run[0] / f"inbox/{LAST}.pcap.gz"
    command = [sys.executable, "-c", "import flowdrift.cli as c; c.run()", "classify", capture]
    no_java = os.environ | {"JAVA_HOME": str(tmp_path), "PATH": ""}
    subprocess.run([*command, "--out", tmp_path / "flows.csv"], env=no_java, check=True)

    stored = Warehouse.open(nights).read(PREDICTIONS, days=[LAST]).to_pandas()
    both = pd.read_csv(tmp_path / "flows.csv").merge(stored, on="flow_id")
    assert len(both) == len(stored)
    assert (both.best_label_x == both.best_label_y).all()
    assert list(both.confidence_x) == pytest.approx(list(both.confidence_y), abs=1e-3)

    classifier = Classifier.open()
    flows = classifier.classify(capture).to_pandas()
    answers = classifier.score(flows[["sizes", "gaps_ms"]].head(50))
    assert answers["best_label"].to_pylist() == list(flows.best_label[:50])


def test_a_command_beside_the_demo_uses_its_settings_too(demo_run, tmp_path, monkeypatch, cli):
    folder, _ = demo_run
    (tmp_path / "demo").symlink_to(folder)
    monkeypatch.chdir(tmp_path)
    for name in ("FLOWDRIFT_WAREHOUSE", "FLOWDRIFT_CONFIG"):
        monkeypatch.delenv(name, raising=False)

    assert re.search(r"Stale days: +none", cli("status").out)
