import shutil
from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest

from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.learning import SILVER_SAMPLES
from flowdrift.tables.traffic import FLOWS, FUTURE_FLOWS
from flowdrift.warehouse.key import open_pseudonyms
from flowdrift.warehouse.sensors import remember_sensors
from flowdrift.warehouse.store import Warehouse
from tests.end_to_end.conftest import SCENARIO

NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)


def files_that_mention(folder, texts):
    def content(file):
        if ".parquet" in file.name and not file.name.endswith(".crc"):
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
    for file in list((nights / PREDICTIONS.name).glob("day=*/*.parquet")):
        shutil.copy(file, f"{file}#1")  # as a killed write leaves it
    assert files_that_mention(nights, traces) >= {
        "flows",
        "labels",
        "predictions",
        "silver_samples",
    }

    assert cli("maintain", "--erase", address).status == 0
    assert files_that_mention(nights, [*traces, str(address)]) == set()
    assert warehouse.read(FLOWS).num_rows == len(flows) - len(own)
    assert cli("nightly").out.count("ingest:") == 0


@pytest.mark.usefixtures("spark")
def test_clear_addresses_and_samples_of_retired_flows_are_erased(context, cli, tmp_path):
    warehouse, address = context.warehouse, "10.20.0.17"
    client = open_pseudonyms(warehouse.location, context.settings).of_address(address, "gone")
    flow = {"sensor": "tap", "day": NOON.date(), "start_time": NOON, "saw_start": True, "sizes": []}
    stored = [{"server_ip": address}, {"server_name": "10-20-0-17.x.plex.direct"}, {}]
    warehouse.append(FLOWS, [flow | row | {"flow_id": str(n)} for n, row in enumerate(stored)])
    warehouse.append(FUTURE_FLOWS, [flow | stored[0] | {"flow_id": "future"}])
    sample = {"sample_set": "s", "position": 0, "shard": 0, "flow_id": "retired", "client": client}
    weights = {"reason": "rule", "label": "a", "classes": [], "weights": [], "other_weight": 0}
    warehouse.append(SILVER_SAMPLES, [flow | sample | weights])
    remember_sensors(warehouse, ["gone"])

    assert "several sensors or VLANs (gone, tap)" in cli("maintain", "--erase", address).err
    assert cli("maintain", "--erase", address, "--sensor", "tap").status == 0
    assert cli("maintain", "--erase", address).status == 0
    assert files_that_mention(tmp_path / "warehouse", [address, "10-20-0-17", client]) == set()
    assert warehouse.read(FLOWS)["flow_id"].to_pylist() == ["2"]

    nothing = cli("maintain", "--erase", address, "--sensor", "tap")
    assert (nothing.status, "No table holds that subscriber" in nothing.err) == (1, True)
