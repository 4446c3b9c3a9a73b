from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa
import pytest

from flowdrift.capture.lease_rows import hidden_leases
from flowdrift.capture.pseudonyms import Pseudonyms
from flowdrift.errors import InputError
from flowdrift.files.location import Location
from flowdrift.files.subscriber_maps import SubscriberMap

NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)
PLAIN = "address,ports,from,to,subscriber\n198.51.100.7,1024-2047,2025-03-01T12:00:00Z,,0230011\n"


def read(file, text=None):
    if text:
        file.write_text(text)
    hidden = hidden_leases(SubscriberMap(Location.parse(file)), Pseudonyms(b"", ()), "Asia/Tokyo")
    return pa.concat_tables(hidden).to_pylist()


def test_a_map_reads_the_same_however_it_was_saved(tmp_path):
    (lease,) = read(tmp_path / "map.csv", PLAIN)
    assert (lease["first_port"], lease["last_port"]) == (1024, 2047)
    assert (lease["start_time"], lease["end_time"]) == (NOON, None)

    radius = "User-Name;Framed-IP-Address;Port Start;Port End;Start\n"
    radius += "0230011\0;198.51.100.7/32;1024;2047;01.03.2025 21:00\n"
    assert read(tmp_path / "map.csv", radius) == [lease]
    columns = {"subscriber": ["0230011"], "from": [NOON], "to": pd.NaT, "ip": "198.51.100.7"}
    pd.DataFrame(columns | {"first_port": 1024, "last_port": 2047}).to_parquet(tmp_path / "map")
    assert read(tmp_path / "map") == [lease]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("100.7", "100.777", "row 1 below the header has no address"),
        ("100.7", "100.7/33", "has no address or prefix"),
        ("1024-2047", "2047-1024", "the lower first"),
        ("1024-2047", "all", "needs ports"),
        (",,", ",2025-02-01,", "ends before it begins"),
        ("0230011", "", "needs an address, a time"),
        ("0230011", "2.3E+14", "rounded"),
        ("ports", "nat port block", "has the column nat_port_block"),
        ("from", "when", "no header row"),
    ],
)
def test_a_faulty_map_is_refused_and_the_message_names_nobody(tmp_path, old, new, complaint):
    with pytest.raises(InputError, match=complaint) as refused:
        read(tmp_path / "map.csv", PLAIN.replace(old, new))
    assert "198.51" not in str(refused.value)
