import pyarrow as pa
import pytest

from flowdrift.capture.addresses import pack
from flowdrift.capture.pseudonyms import Pseudonyms
from flowdrift.capture.traces import Traces
from flowdrift.errors import SettingsError
from flowdrift.settings.capture import IngestSettings

PSEUDONYMS = Pseudonyms.of(b"key", IngestSettings())
PHONE, PHONE_LATER, NEXT_DOOR = "2001:db8:1:1::5", "2001:db8:1:1::6", "2001:db8:1:2::5"
COLUMNS = ("sensor", "client", "server_ip", "server_name", "inferred_name")


def hidden(address, sensor="tap"):
    return PSEUDONYMS.of_address(address, sensor)


def as_in_0_2_0(address):
    return PSEUDONYMS.of_prefixes([(pack(address), 128)], "tap")[0]


def places(subscriber, *rows):
    schema = pa.schema(dict.fromkeys(COLUMNS, pa.string()))
    flows = pa.RecordBatch.from_pylist([{"sensor": "tap"} | row for row in rows], schema)
    return Traces(subscriber, PSEUDONYMS, ["tap", "east"]).anywhere(flows).to_pylist()


def forms_of(address):
    return [
        {"client": hidden(address)},
        {"server_ip": PSEUDONYMS.of_server(address, "192.0.2.1", "tap")},
        {"server_ip": address},
        {"server_name": address.replace(":", "-").replace(".", "-") + ".x.plex.direct"},
        {"inferred_name": f"host{hidden(address)}.example"},
    ]


@pytest.mark.parametrize(
    ("subscriber", "address", "other"),
    [
        (PHONE_LATER, PHONE, NEXT_DOOR),
        ("2001:db8:1:1::/64", PHONE, NEXT_DOOR),
        ("2001:db8:1::/56", NEXT_DOOR, "2001:db8:1:100::5"),
        (hidden(PHONE).upper(), PHONE, NEXT_DOOR),
        ("198.51.100.7", "198.51.100.7", "198.51.100.70"),
        ("10.20.0.16/30", "10.20.0.17", "10.20.0.20"),
    ],
)
def test_every_stored_form_is_found_and_no_other_subscribers(subscriber, address, other):
    assert all(places(subscriber, *forms_of(address)))
    assert not any(places(subscriber, *forms_of(other), {}))


def test_an_ipv6_address_finds_the_pseudonym_that_it_had_alone():
    rows = [{"client": as_in_0_2_0(address)} for address in (PHONE, NEXT_DOOR)]
    assert places(PHONE, *rows) == ["tap", None]


def test_realms_and_sensors_are_different_places():
    one, two = (f"{hidden('10.0.0.1')}-0000000{n}" for n in (1, 2))
    neighbour = f"{hidden('10.0.0.2')}-00000002"
    rows = [
        {"client": one},
        {"client": neighbour, "server_ip": two},
        {"sensor": "east", "client": hidden("10.0.0.1", "east")},
    ]
    assert places("10.0.0.1", *rows) == [f"tap as {one}", f"tap as {two}", "east"]
    assert places(one, *rows) == [one, None, None]


def test_a_whole_network_is_no_subscriber():
    with pytest.raises(SettingsError, match="too wide"):
        places("10.0.0.0/8")
