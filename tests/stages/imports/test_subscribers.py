from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from flowdrift.settings.capture import IngestSettings
from flowdrift.tables.labels import SUBSCRIBER_LEASES
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.key import open_pseudonyms
from flowdrift.warehouse.subscribers import note_naming, renamed_until
from tests.end_to_end.test_erase import files_that_mention

MONDAY = """address,ports,from,to,subscriber
198.51.100.7,1024-2047,2025-03-03 08:00,2025-03-03 12:00,anna
198.51.100.7,2048-3071,2025-03-03 08:00,2025-03-03 12:00,boris
198.51.100.7,1024-2047,2025-03-03 12:00,,chloe
2001:db8:1:100::/56,,2025-03-03 08:00,,anna
198.51.100.7,3000-3500,2025-03-03 11:00,2025-03-03 11:30,dmitri
"""
TUESDAY = """address,ports,from,to,subscriber
198.51.100.7,1024-2047,2025-03-04 08:00,2025-03-04 09:00,boris
"""
# The time, the opener and its port, the server, and whose flow it is.
CASES = [
    ("03 11:59", "198.51.100.7", 2047, "203.0.113.9", "anna"),
    ("03 11:59", "198.51.100.7", 2048, "203.0.113.9", "boris"),
    ("03 12:00", "198.51.100.7", 1024, "203.0.113.9", "chloe"),
    ("04 08:30", "198.51.100.7", 1024, "203.0.113.9", "boris"),
    ("04 10:00", "198.51.100.7", 1024, "203.0.113.9", None),
    ("03 11:15", "198.51.100.7", 3050, "203.0.113.9", None),
    ("04 09:00", "2001:db8:1:1ff::5", 5000, "2001:db8:2::9", "anna"),
    ("04 09:00", "2001:db8:2::9", 5000, "2001:db8:1:100::1", "anna"),
]


@pytest.mark.usefixtures("spark")
def test_the_map_names_the_clients_and_its_ids_can_be_erased(cli, context, tmp_path):
    (tmp_path / "maps").mkdir()
    (tmp_path / "maps/monday.csv").write_text(MONDAY)
    read = cli("import", "--subscribers", "maps", "--json")
    assert read.status == 3
    assert [(pair["row"], pair["other_row"]) for pair in read.json["overlapping_rows"]] == [(2, 5)]

    (tmp_path / "maps/tuesday.csv").write_text(TUESDAY)
    (tmp_path / "map.toml").write_text("[ingest]\nsubscriber_map = 'maps'")
    rows = (f"{n},2025-03-{c[0]},{c[1]},{c[2]},{c[3]},443,5\n" for n, c in enumerate(CASES))
    header = "flow_id,start_time,client_ip,client_port,server_ip,server_port,sizes\n"
    (tmp_path / "flows.csv").write_text(header + "".join(rows))
    assert cli("import", "flows.csv", "--config", "map.toml").status == 0

    warehouse = context.warehouse
    pseudonyms = open_pseudonyms(warehouse.location, context.settings)
    owners = pseudonyms.of_subscribers(pa.array([case[-1] for case in CASES]))
    by_address = pseudonyms.of_address("198.51.100.7", "default")
    flows = warehouse.read(FLOWS).sort_by("flow_id")
    assert flows["client"].to_pylist() == owners.fill_null(by_address).to_pylist()
    anna = owners[0].as_py()
    assert flows["server_ip"].to_pylist()[-2:] == ["2001:db8:2::9", anna]
    assert not files_that_mention(tmp_path / "warehouse", ["anna", "198.51.100", "db8:1:1"])

    assert cli("maintain", "--erase", "anna").status == 0
    assert not files_that_mention(tmp_path / "warehouse", [anna])
    assert [warehouse.read(table).num_rows for table in (FLOWS, SUBSCRIBER_LEASES)] == [5, 4]


@pytest.mark.parametrize(
    ("server_ip", "until"), [("203.0.113.9", None), ("2001:db8::9", date(2025, 3, 1))]
)
def test_an_upgrade_renames_clients_only_where_there_is_ipv6(context, server_ip, until):
    noon = datetime(2025, 3, 1, 12, tzinfo=UTC)
    flow = {"flow_id": "a", "sensor": "tap", "day": noon.date(), "start_time": noon, "sizes": []}
    flow |= {"saw_start": True, "server_ip": server_ip}
    for day in (1, 2):
        context.warehouse.append(FLOWS, [flow | {"day": date(2025, 3, day)}])
        note_naming(context.warehouse, IngestSettings(), set())
        assert renamed_until(context.warehouse) == until
