import json
from datetime import date

import pytest

from flowdrift.errors import SettingsError, WarehouseError
from flowdrift.files.location import Location
from flowdrift.tables import ALL_TABLES
from flowdrift.warehouse.ledger import Ledger
from flowdrift.warehouse.store import Warehouse

DAY, NEXT_DAY = date(2025, 3, 1), date(2025, 3, 2)


def test_every_table_carries_its_comments_at_reader_version_one(context):
    for table in ALL_TABLES:
        delta = context.warehouse.delta(table)
        assert delta.protocol().min_reader_version == 1
        assert delta.metadata().description == table.comment != ""
        assert all(field.metadata["comment"] for field in delta.schema().fields)


def test_a_newer_format_is_refused(context, tmp_path):
    manifest = tmp_path / "warehouse/warehouse.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 3}))
    with pytest.raises(WarehouseError, match=r"has format 3.*Upgrade flowdrift"):
        Warehouse.open(tmp_path / "warehouse", create=True)


def test_the_time_zone_is_fixed_at_creation(tmp_path):
    Warehouse.open(tmp_path, create=True, time_zone="Asia/Shanghai")
    assert Warehouse.open(tmp_path).time_zone == "Asia/Shanghai"
    with pytest.raises(SettingsError, match="fixed to Asia/Shanghai"):
        Warehouse.open(tmp_path, time_zone="UTC")


def test_credentials_in_a_url_are_refused_without_being_repeated():
    with pytest.raises(SettingsError) as refusal:
        Location.parse("s3a://name:hunter2@bucket/warehouse")
    assert "hunter2" not in str(refusal.value)


def test_a_folder_that_delta_cannot_write_to_is_named(tmp_path):
    ledger = Ledger(Warehouse.open(tmp_path / "flows [old]", create=True))

    with pytest.raises(WarehouseError, match=r"its path has '\['"), ledger.attempt("label", [DAY]):
        pass
