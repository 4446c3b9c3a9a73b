"""A warehouse that release 0.2.0 wrote (see released/make.py) opens whole, and is upgraded."""

import shutil
from dataclasses import replace
from datetime import date
from pathlib import Path

import pytest

from flowdrift.errors import WarehouseError
from flowdrift.policy.labels.name_rules import NameRules, Rule
from flowdrift.settings import Settings
from flowdrift.stages.context import Context
from flowdrift.tables import ALL_TABLES
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.declaration import Column
from flowdrift.tables.history import MODELS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse import commits, direct, migrations
from flowdrift.warehouse.frames import Frames
from flowdrift.warehouse.migrations import Manifest
from flowdrift.warehouse.rule_sets import put_in_force
from flowdrift.warehouse.store import Warehouse
from tests.snapshots import differing_tables, snapshot

DAYS = [date(2025, 3, number) for number in (1, 2, 3)]
FLOWS_A_DAY = 700
SETTINGS = "[label]\ncover_names = ['ech.cdn.example']\n[drift]\nmin_flows = 20\n"
WIDER = replace(FLOWS, columns=(*FLOWS.columns, Column("later", "int", "New.", nullable=True)))
NEW = replace(PREDICTIONS, name="later_table")


@pytest.fixture
def released(tmp_path, monkeypatch):
    """As ./warehouse, under the settings that it was written with."""
    archive = Path(__file__).parent / "released/warehouse-0.2.0.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    (tmp_path / "settings.toml").write_text(SETTINGS)
    monkeypatch.setenv("FLOWDRIFT_CONFIG", str(tmp_path / "settings.toml"))
    return Warehouse.open(tmp_path / "warehouse")


@pytest.fixture
def later_release(monkeypatch):
    tables = (*(WIDER if table is FLOWS else table for table in ALL_TABLES), NEW)
    monkeypatch.setattr(migrations, "ALL_TABLES", tables)


def files_of(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_commands_that_read_work_before_the_upgrade_and_change_nothing(released, cli, tmp_path):
    before = files_of(released.location.path)
    assert cli("status", "--json").json["stale_days"] == {}
    assert cli("report", "--out", tmp_path / "page.html").status == 0
    assert len(cli("models", "--json").json["models"]) == 2
    counted = cli("sql", "--format", "csv", "SELECT count(app) FROM flow_apps")
    assert counted.out.split()[-1] == str(3 * FLOWS_A_DAY)
    assert files_of(released.location.path) == before


def test_every_reader_sees_a_missing_column_as_null_and_a_missing_table_as_empty(released, spark):
    frames = Frames(spark, released)
    [share] = direct.share_out(released, WIDER, DAYS[:1], cores=1)

    assert released.read(WIDER)["later"].null_count == 3 * FLOWS_A_DAY
    assert sum(b["later"].null_count for b in share.batches(WIDER, ["later"])) == FLOWS_A_DAY
    for days in (None, DAYS):
        assert frames.read(WIDER, days).where("later IS NULL").count() == 3 * FLOWS_A_DAY
        assert frames.read(NEW, days).count() == released.read(NEW, days=days).num_rows == 0
    assert released.rows_by_day(NEW) == {}


def test_the_first_write_upgrades_and_nothing_is_rewritten_or_redone(released, later_release, cli):
    tables, flow_files = snapshot(released.location.path), released.files(FLOWS, "path")

    for command in ("label", "infer", "drift-window"):
        assert cli(command).status == 0

    assert Manifest.read(released.location).format_version == 2
    assert not migrations.is_due(released)
    assert released.delta(WIDER).schema().fields[-1].metadata == {"comment": "New."}
    assert released.delta(NEW).metadata().partition_columns == ["day"]
    assert sorted(released.files(FLOWS, "path")) == sorted(flow_files)
    filled = {name: rows for name, rows in tables.items() if rows}
    assert differing_tables(filled, snapshot(released.location.path)) == []
    assert cli("status", "--json").json["stale_days"] == {}


def test_an_upgrade_that_dies_after_any_write_is_finished_by_the_next(
    released, later_release, cli, monkeypatch
):
    tables, written = snapshot(released.location.path), set()

    def die_after_a_new_commit(folder, after_version):
        logs = set(Path(folder.path).glob("_delta_log/*.json")) - existing - written
        if logs and not folder.path.endswith("_lock"):
            written.update(logs)
            raise KeyboardInterrupt

    existing = set(Path(released.location.path).glob("*/_delta_log/*.json"))
    monkeypatch.setattr(commits, "_make_durable", die_after_a_new_commit)
    while cli("promote", "2").status:
        assert len(written) < 200
        assert Manifest.read(released.location).format_version == 1
        assert released.read(WIDER, ["later"]).num_rows == 3 * FLOWS_A_DAY

    assert len(written) >= 2
    assert not migrations.is_due(released)
    assert differing_tables(tables, snapshot(released.location.path)) == []


def test_old_records_still_go_stale_when_a_setting_or_the_rules_change(released, cli, tmp_path):
    cli("drift-window")
    (tmp_path / "settings.toml").write_text(SETTINGS.replace("20", "25"))
    put_in_force(released, NameRules([Rule("other.example", "suffix", "chat")]))

    stale = cli("status", "--json").json["stale_days"]

    assert stale == {stage: [str(day) for day in DAYS] for stage in ("label", "drift-window")}


def test_the_upgrade_closes_retired_days_and_brings_a_model_back_from_the_future(released):
    released.delete(FLOWS, f"day = '{DAYS[0]}'")
    released.delta(MODELS).update({"last_day": "DATE '2099-01-01'"}, predicate="number = 2")

    migrations.upgrade(released, Settings())

    context = Context(Settings(), released)
    assert context.staleness.closed_days() == {DAYS[0]}
    assert context.registry.serving().last_day == DAYS[1]


def test_register_upgrades_first_so_that_its_views_name_real_columns(released, cli):
    assert "CREATE OR REPLACE VIEW" in cli("register", "--print").out
    assert not migrations.is_due(released)


def test_a_table_that_was_deleted_is_not_taken_for_an_empty_one(context):
    shutil.rmtree(context.warehouse.location_of(FLOWS).path)
    with pytest.raises(WarehouseError, match=r"flows is missing\. Restore"):
        context.warehouse.rows_by_day(FLOWS)
