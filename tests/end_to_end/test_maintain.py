from datetime import UTC, datetime, time

from flowdrift.settings.loading import load_settings
from flowdrift.stages.context import Context
from flowdrift.stages.operate import maintain
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.store import Warehouse
from tests.end_to_end.conftest import SCENARIO
from tests.snapshots import differing_tables, snapshot


def test_retention_drops_only_the_old_days_of_the_named_tables(nights, configure, cli, tmp_path):
    before = snapshot(nights)
    configure("[maintain]\nkeep_days = { flow = 1 }")
    assert "Did you mean flows?" in cli("maintain").err

    configure(
        "[maintain]\nkeep_days = { flows = 1, predictions = 1, silver_samples = 1, runs = 1 }"
    )
    warehouse = Warehouse.open(nights)
    last_morning = datetime.combine(SCENARIO.days[-1], time(6), UTC)
    maintain.run(Context(load_settings(tmp_path / "settings.toml"), warehouse), now=last_morning)
    assert list(warehouse.rows_by_day(FLOWS)) == SCENARIO.days[-2:]
    assert cli("nightly").status == 0
    assert differing_tables(before, snapshot(nights)) == [
        "flows",
        "predictions",
        "answers",
        "silver_samples",
    ]
