"""Names from HTTP's Host, and from what the client looked up before."""

import pytest

from tests.capture import wire
from tests.capture.framings import ETHERNET
from tests.capture.test_subscribers import in_networks
from tests.capture.wire import HOUR, MIDNIGHT, SECOND, Talk, dns_response, lookup, pcap, tls

START = MIDNIGHT + 2 * HOUR
SERVER = "203.0.113.9"


def call(**talk):
    return Talk(START, server_port=9000, **talk).datagram(True, b"\1" * 50)


def names(reading):
    flows = (flow for flow in reading.flows if flow["server_port"] != 53)
    return [(flow["inferred_name"], flow["name_source"]) for flow in flows]


@pytest.mark.parametrize(
    ("header", "name"),
    [
        (b"Host: Plain.Example.com.:8080\r\n", "plain.example.com"),
        (b"X-Host: other\r\nhOST:\tplain.example.com\r\n", "plain.example.com"),
        (b"Host: 10.1.2.3\r\n", None),
        (b"Host: [fd00::1]:80\r\n", None),
        (b"Host: plain.exam", None),
        (b"\r\nHost: in.the.body\r\n", None),
    ],
)
def test_the_host_of_plain_http_is_inferred_and_no_server_name(read_files, header, name):
    request = b"GET / HTTP/1.1\r\n" + header
    talk = Talk(server_port=80).open().send(True, request[:20]).send(True, request[20:])

    (flow,) = read_files(pcap(talk.packets)).flows

    assert (flow["server_name"], flow["inferred_name"]) == (None, name)
    assert flow["name_source"] == (name and "http")


def test_a_flow_takes_the_name_that_its_client_last_looked_up(read_files):
    lookups = [
        lookup(START - 9 * SECOND, "old.example", SERVER),
        lookup(START - 5 * SECOND, "Game.Example", "edge.cdn.example", "203.0.113.8", SERVER),
        lookup(START - 3 * SECOND, "neighbour.example", SERVER, client="10.9.9.9"),
        lookup(START - 2 * SECOND, "elsewhere.example", "203.0.113.7"),
        lookup(START + SECOND, "later.example", SERVER),
    ]
    packets = wire.by_time(*lookups, call().wait(9 * SECOND).datagram(False, b"\2" * 9))

    whole = read_files(pcap(packets))

    assert names(whole) == [("game.example", "dns")]
    apart = read_files(*(pcap([packet]) for packet in reversed(packets)), task_bytes=10_000)
    assert apart.flows == whole.flows


def test_a_hello_and_a_lookup_each_keep_their_name_and_a_host_wins(read_files):
    request = (
        Talk(START + 1, server_port=80).open().send(True, b"GET / HTTP/1.1\nHost: a.example\n")
    )
    talks = (
        lookup(START - SECOND, "real.example", SERVER),
        tls("cover.example", time=START),
        request,
    )

    reading = read_files(pcap(wire.by_time(*talks)))

    assert names(reading) == [("real.example", "dns"), ("a.example", "http")]
    assert [flow["server_name"] for flow in reading.flows] == [None, "cover.example", None]


def test_a_cname_that_the_client_follows_itself_keeps_the_first_name(read_files):
    first = lookup(START - 99 * SECOND, "shop.example", "e7.cdn.example", "203.0.113.8")
    again = lookup(START - SECOND, "E7.cdn.example", SERVER)

    reading = read_files(
        *(pcap(talk.packets) for talk in (first, again, call())), task_bytes=10_000
    )

    assert names(reading) == [("shop.example", "dns")]


def test_an_ipv6_client_may_ask_from_another_of_its_addresses_and_over_tcp(read_files):
    response = dns_response("six.example", "2001:db8::9")
    asking = Talk(START - SECOND, client="fd00::1", server="fd99::53", server_port=53).open()
    asking.send(False, len(response).to_bytes(2) + response)

    talks = asking, call(client="fd00::2", server="2001:db8::9")

    assert names(read_files(pcap(wire.by_time(*talks)))) == [("six.example", "dns")]


def test_an_answer_of_over_an_hour_ago_names_nothing(read_files):
    talks = lookup(START - HOUR - SECOND, "old.example", SERVER), call()

    assert names(read_files(pcap(wire.by_time(*talks)))) == [(None, None)]


@pytest.mark.parametrize("network", ["vlan", "ds_lite"])
def test_a_lookup_names_no_flow_of_another_subscriber_with_that_address(read_files, network):
    asker = lookup(START - SECOND, "mine.example", SERVER)
    asker.packets += tls(time=START).packets

    packets = in_networks(network, asker, tls(time=START + 1, port=50_001))

    assert names(read_files(pcap(packets, ETHERNET))) == [("mine.example", "dns"), (None, None)]


def test_a_response_cut_or_corrupted_at_any_byte_costs_no_packet(read_files):
    response = dns_response("a.example", "b.example", SERVER, "2001:db8::9")
    talk = Talk(server_port=53)
    for at in range(len(response)):
        talk.datagram(False, response[:at])
        for byte in (b"\0", b"\x3f", b"\xc0", b"\xff"):
            talk.datagram(False, response[:at] + byte + response[at + 1 :])

    assert [flow["packets"] for flow in read_files(pcap(talk.packets)).flows] == [len(talk.packets)]
