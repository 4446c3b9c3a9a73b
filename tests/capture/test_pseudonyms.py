import numba
import numpy as np
import pyarrow as pa
import pytest

from flowdrift.capture.kernels.hashes import siphash
from flowdrift.capture.pseudonyms import Pseudonyms
from flowdrift.errors import SettingsError
from tests.capture.wire import KEY, PSEUDONYMS


def hidden(address):
    return PSEUDONYMS.of_address(address, "tap")


def test_the_client_is_the_subscriber_and_else_who_opened():
    openers = ["10.0.0.1", "8.8.8.8", "10.0.0.1", "198.51.100.1", None, None]
    servers = ["2001:DB8::1", "fd00::5", "10.0.0.2", "9.9.9.9", "172.31.0.1", "172.32.0.1"]

    clients, server_ips = PSEUDONYMS.of_flows(pa.array(openers), pa.array(servers), "tap")

    subscribers = ["10.0.0.1", "fd00::5", "10.0.0.1", "198.51.100.1", "172.31.0.1"]
    assert clients.to_pylist() == [*map(hidden, subscribers), None]
    assert server_ips.to_pylist() == [
        "2001:db8::1",
        hidden("fd00::5"),
        hidden("10.0.0.2"),
        "9.9.9.9",
        hidden("172.31.0.1"),
        "172.32.0.1",
    ]


def test_a_pseudonym_depends_on_key_and_sensor_but_not_on_spelling():
    other_key = Pseudonyms(b"another", ()).of_address("10.0.0.1", "tap")

    assert len({hidden("10.0.0.1"), PSEUDONYMS.of_address("10.0.0.1", "b"), other_key}) == 3
    assert hidden("10.0.0.1") == hidden(" ::ffff:10.0.0.1")
    assert hidden("fd00::1") == hidden("FD00:0:0::0001")


def test_text_that_is_no_address_never_passes_through():
    clients, servers = PSEUDONYMS.of_flows(pa.array(["imsi-1"]), pa.array(["10.0.0.1:80"]), "tap")

    assert clients == PSEUDONYMS.of_names(pa.array(["imsi-1"]), "tap") != pa.array(["imsi-1"])
    assert servers.to_pylist() == [None]
    with pytest.raises(SettingsError, match="no IP address"):
        hidden("imsi-1")


def test_the_key_cannot_reach_a_log():
    assert KEY.decode() not in repr(PSEUDONYMS)


def test_siphash_gives_its_published_vectors():
    words = np.frombuffer(bytes(range(16)), "<i8").copy()
    compiled = numba.njit(lambda key, message: siphash(key, message))

    assert compiled(words, words[:0]) % 2**64 == 0x726FDB47DD0E0E31
    assert compiled(words, words[:1]) % 2**64 == 0x93F5F5799A932462
