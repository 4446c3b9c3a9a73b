from ipaddress import ip_address

import numba
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowdrift.capture.addresses import pack_all
from flowdrift.capture.kernels.hashes import siphash
from flowdrift.capture.pseudonyms import Pseudonyms
from flowdrift.errors import SettingsError
from flowdrift.settings.capture import IngestSettings

KEY = b"a key for tests"
PSEUDONYMS = Pseudonyms.of(KEY, IngestSettings())


def with_settings(**settings):
    return Pseudonyms.of(KEY, IngestSettings(**settings))


def hidden(address):
    return PSEUDONYMS.of_address(address, "tap")


def stored(opener, server, name=None, pseudonyms=PSEUDONYMS):
    texts = {"client": None, "client_ip": opener, "server_ip": server, "server_name": name}
    flow = {column: pa.array([text], pa.string()) for column, text in texts.items()}
    columns = pseudonyms.hide_texts(flow, "tap")
    return tuple(columns[name][0].as_py() for name in ("client", "server_ip", "server_name"))


@pytest.mark.parametrize(
    ("opener", "server", "subscriber"),
    [
        ("10.0.0.1", "2001:DB8::1", "10.0.0.1"),
        ("8.8.8.8", "fd00::5", "fd00::5"),
        ("10.0.0.1", "10.0.0.2", "10.0.0.1"),
        ("198.51.100.1", "9.9.9.9", "198.51.100.1"),
        (None, "172.31.0.1", "172.31.0.1"),
        (None, "172.32.0.1", None),
    ],
)
def test_the_client_is_the_subscriber_and_else_who_opened(opener, server, subscriber):
    assert stored(opener, server)[0] == (subscriber and hidden(subscriber))


@pytest.mark.parametrize(
    ("opener", "server", "settings"),
    [
        ("10.0.0.1", "203.0.113.9", {}),
        ("account-7", "203.0.113.9", {}),
        ("2001:db8:1::5", "2a00:1450:4001::1", {}),  # Google's
        (None, "8.8.8.8", {}),
        ("fe80::1", "ff02::fb", {}),
        ("2001:db8:1::5", "2001:db8:2::9", {"subscriber_networks": ["2001:db8:1::/48"]}),
        ("198.51.100.1", "203.0.113.9", {"server_networks": ["203.0.113.0/24"]}),
    ],
)
def test_a_server_that_is_shown_to_be_no_subscriber_stays_readable(opener, server, settings):
    assert stored(opener, server, pseudonyms=with_settings(**settings))[1] == server


@pytest.mark.parametrize("opener", ["8.8.8.8", "2a00:1450:4001::1", "198.51.100.1", None])
@pytest.mark.parametrize("server", ["203.0.113.9", "2001:db8:1::5", "10.0.0.2"])
def test_whoever_else_answers_is_hidden_and_is_the_same_for_every_caller(opener, server):
    server_ip = stored(opener, server)[1]
    assert server_ip.startswith(hidden(server))
    assert server_ip == stored("192.0.2.77", server)[1]


def test_hidden_servers_of_one_prefix_are_told_apart():
    assert stored(None, "2001:db8:2::1")[1] != stored(None, "2001:db8:2::2")[1]


def test_an_ipv6_subscriber_is_a_prefix_whose_length_goes_by_network():
    assert hidden("2001:db8:1:1::5") == hidden("2001:db8:1:1:ffff::") != hidden("2001:db8:1:2::5")
    sized = with_settings(ipv6_prefixes={"2001:db8:1::/48": 56, "::/0": 128})
    addresses = ["2001:db8:1:1::5", "2001:db8:1:ff::", "2001:db8:1:100::", "fd00::1", "fd00::2"]
    one, same, *others = (sized.of_address(address, "tap") for address in addresses)
    assert one == same
    assert len({one, *others}) == 4
    assert sized.of_address("10.0.0.1", "tap") == hidden("10.0.0.1") != hidden("10.0.0.2")


def test_one_address_in_two_realms_is_two_subscribers():
    openers, servers = pack_all(pa.array(["10.0.0.1"] * 3)), pack_all(pa.array(["9.9.9.9"] * 3))
    columns = PSEUDONYMS.hide({}, openers, servers, "tap", realms=np.array([0, 7, 8]))
    clients = columns["client"].to_pylist()
    assert len(set(clients)) == 3
    assert {client[:20] for client in clients} == {clients[0]} == {hidden("10.0.0.1")}


@pytest.mark.parametrize(
    ("pattern", "spelled", "address"),
    [
        ("{}", "10.20.0.17", "10.20.0.17"),
        ("{}.x.plex.direct", "10-20-0-17", "10.20.0.17"),
        ("{}.x.plex.direct", "198-51-100-7", "198.51.100.7"),
        ("v4-{}-443.example", "010_020_000_017", "10.20.0.17"),
        ("{}.in-addr.arpa", "7.100.51.198", "198.51.100.7"),
        ("{}.pool.example", "17.0.20.10", "10.20.0.17"),
        ("{}.nip.io", "0a140011", "10.20.0.17"),
        ("host{}.example", "010020000017", "10.20.0.17"),
        ("[{}]", "2001:db8:1::5", "2001:db8:1::5"),
        ("{}.sslip.io", "2001-db8-1--5", "2001:db8:1::5"),
        ("{}.x.plex.direct", "2001-0db8-0001-0000-0000-0000-0000-0005", "2001:db8:1::5"),
        ("{}", ip_address("2001:db8:1::5").reverse_pointer[:-9], "2001:db8:1::5"),
    ],
)
def test_an_address_inside_a_name_becomes_its_pseudonym(pattern, spelled, address):
    pattern += ".ip6.arpa" * (len(spelled) == 63)
    name = stored("10.0.0.1", "203.0.113.9", pattern.format(spelled))[2]
    assert name == pattern.format(hidden(address))
    assert stored("10.0.0.1", "203.0.113.9", name)[2] == name


@pytest.mark.parametrize(
    "name",
    [
        "203.0.113.9",
        "ec2-203-0-113-9.compute.amazonaws.com",
        "ec2-52-1-1-1.compute.amazonaws.com",
        "rr3---sn-4g5e6nz7.googlevideo.com",
        "2025-03-01.logs.example",
        "d41d8cd98f00b204e9800998ecf8427e.cdn.example",
    ],
)
def test_other_names_stay_as_they_are(name):
    assert stored("10.0.0.1", "203.0.113.9", name)[2] == name


@given(st.ip_addresses(network="198.18.0.0/15"), st.sampled_from(["-", ".", "_"]), st.booleans())
def test_a_hidden_servers_name_never_spells_its_address(address, separator, is_reversed):
    spelled = separator.join(str(address).split(".")[:: -1 if is_reversed else 1])
    name = stored("192.0.2.1", str(address), f"n1-{spelled}.example")[2]
    assert name == f"n1-{hidden(str(address))}.example"


def test_a_pseudonym_depends_on_key_and_sensor_but_not_on_spelling():
    other_key = Pseudonyms(b"another", ()).of_address("10.0.0.1", "tap")

    assert len({hidden("10.0.0.1"), PSEUDONYMS.of_address("10.0.0.1", "b"), other_key}) == 3
    assert hidden("10.0.0.1") == hidden(" ::ffff:10.0.0.1")
    assert hidden("fd00::1") == hidden("FD00:0:0::0001")


def test_pseudonyms_are_those_that_release_0_2_0_stored():
    whole_addresses = with_settings(ipv6_prefixes={"::/0": 128})
    assert hidden("10.0.0.1") == "651b70762df5b88e3b1e"
    assert whole_addresses.of_address("2001:db8::1", "tap") == "6e43a50444ea0044c8a7"
    assert stored("imsi-1", None)[0] == "b3b2a0fb4047f1b3439e"


def test_text_that_is_no_address_never_passes_through():
    client, server_ip, _ = stored("imsi-1", "10.0.0.1:80")

    assert client == PSEUDONYMS.of_names(pa.array(["imsi-1"]), "tap")[0].as_py() != "imsi-1"
    assert server_ip is None
    with pytest.raises(SettingsError, match="no IP address"):
        hidden("imsi-1")


def test_the_key_cannot_reach_a_log():
    assert KEY.decode() not in repr(PSEUDONYMS)


def test_siphash_gives_its_published_vectors():
    words = np.frombuffer(bytes(range(16)), "<i8").copy()
    compiled = numba.njit(lambda key, message: siphash(key, message))

    assert compiled(words, words[:0]) % 2**64 == 0x726FDB47DD0E0E31
    assert compiled(words, words[:1]) % 2**64 == 0x93F5F5799A932462
