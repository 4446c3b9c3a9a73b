from datetime import UTC, datetime, time

import pyarrow.parquet as pq

from flowdrift.settings.loading import load_settings
from flowdrift.stages.context import Context
from flowdrift.stages.operate import maintain
from flowdrift.tables.learning import SILVER_SAMPLES
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.store import Warehouse
from tests.end_to_end.conftest import SCENARIO
from tests.snapshots import differing_tables, snapshot


def files_that_mention(folder, texts):
    def content(file):
        if file.suffix == ".parquet":
            return str(pq.ParquetFile(file).read().to_pylist())
        return file.read_text(errors="replace")

    contents = {file: content(file) for file in folder.rglob("*") if file.is_file()}
    return {
        file.relative_to(folder).parts[0]
        for file, text in contents.items()
        if any(wanted in text for wanted in texts)
    }


def test_erasure_leaves_no_trace_in_any_file_and_spares_the_others(nights, cli):
    warehouse = Warehouse.open(nights)
    flows = warehouse.read(FLOWS).to_pandas()
    trained_on = warehouse.read(SILVER_SAMPLES).to_pandas().client
    # The least pseudonym is the one that file statistics would keep.
    own = flows[flows.client == trained_on.min()]
    traces = [own.client.iloc[0], *own.flow_id]
    sample = own.iloc[0]
    address = next(
        connection.client
        for connection in SCENARIO.connections(sample.day)
        if (connection.start, connection.client_port) == (sample.start_time, sample.client_port)
    )
    assert files_that_mention(nights, traces) == {
        "flows",
        "labels",
        "predictions",
        "silver_samples",
    }

    assert cli("maintain", "--erase", address).status == 0
    assert files_that_mention(nights, [*traces, str(address)]) == set()
    assert warehouse.read(FLOWS).num_rows == len(flows) - len(own)
    assert cli("nightly").out.count("ingest:") == 0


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
    assert differing_tables(before, snapshot(nights)) == ["flows", "predictions", "silver_samples"]
