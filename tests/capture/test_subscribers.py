"""Which side is the client, and which packets with equal addresses are one subscriber's."""

import pytest

from tests.capture import wire
from tests.capture.framings import (
    ETHERNET,
    MACS,
    gre,
    gtp_tunnel,
    in_ipv6,
    ppp,
    pppoe,
    vlan,
    vxlan,
)
from tests.capture.wire import HOUR, MIDNIGHT, SECOND, Talk, crypto, pcap, quic_packet, tls

PLAIN = wire.PSEUDONYMS.of_address("10.1.2.3", "default")
NAMELESS = wire.hello_message(None)
DTLS_HELLO = b"\x16\xfe\xfd" + bytes(10) + b"\1" + bytes(90)
START = MIDNIGHT + HOUR


@pytest.mark.parametrize(
    ("client", "port", "server_port", "first", "snap"),
    [
        ("10.1.2.3", 40_000, 51_820, b"\x09" * 99, 9999),
        ("10.1.2.3", 3074, 30_000, b"\x09" * 99, 9999),
        ("198.51.100.7", 40_000, 51_820, b"\x09" * 99, 9999),
        ("198.51.100.7", 2000, 51_820, DTLS_HELLO, 9999),
        ("198.51.100.7", 2000, 51_820, quic_packet(crypto(NAMELESS)), 9999),
        ("198.51.100.7", 2000, 51_820, quic_packet(crypto(NAMELESS)), 60),
    ],
    ids=["subscriber", "console", "public", "dtls", "quic", "quic_cut_short"],
)
def test_udp_to_a_higher_port_is_not_reversed(read_files, client, port, server_port, first, snap):
    talk = Talk(client=client, port=port, server_port=server_port).datagram(True, first)
    talk.datagram(False, first[:5] * 9 if first[0] > 127 else b"\x09" * 45)

    (flow,) = read_files(pcap(talk.packets, snap=snap)).flows

    assert (flow["client_port"], flow["sizes"], flow["saw_start"]) == (
        port,
        [len(first), -45],
        True,
    )


@pytest.mark.parametrize(
    ("client", "server", "server_port"),
    [
        ("10.1.2.3", "203.0.113.9", 51_820),
        ("198.51.100.7", "203.0.113.9", 3478),
        ("198.51.100.7", "10.1.2.3", 8080),
    ],
)
def test_a_flow_met_midway_keeps_its_server_who_speaks_first(
    read_files, client, server, server_port
):
    ends = {"client": client, "server": server, "port": 40_000, "server_port": server_port}
    udp = Talk(**ends).datagram(False, b"\x09" * 45).datagram(True, b"\x09" * 99)
    talks = [Talk(**ends).exchange(-45, 99), *([udp] if server != "10.1.2.3" else [])]

    flows = read_files(pcap(wire.by_time(*talks))).flows

    assert [(f["sizes"], f["saw_start"]) for f in flows] == [([-45, 99], False)] * len(talks)


def test_a_tls_hello_that_is_cut_before_its_name_shows_the_client(read_files):
    talk = Talk(client="198.51.100.7", port=2000, server_port=8443)
    talk.send(True, wire.hello_record("x.example")).exchange(-300)

    (flow,) = read_files(pcap(talk.packets, snap=60)).flows

    assert (flow["client_port"], flow["server_name"]) == (2000, None)


def softwire(packet, home):
    ends = (f"2001:db8:{home}00::1", "2001:db8:f::2")
    return wire.ethernet(in_ipv6(4, packet.data, *ends[:: 1 if packet.from_client else -1]))


NETWORKS = {
    "vlan": lambda p, n: vlan(n, p.data),
    "vlan_by_direction": lambda p, n: vlan(n + 100 * p.from_client, p.data),
    "vxlan": lambda p, n: wire.ethernet(vxlan(n, p.data)),
    "gre_key": lambda p, n: wire.ethernet(gre(0x2000, 0x0800, n.to_bytes(4), p.data)),
    "pppoe": lambda p, n: MACS + b"\x88\x64" + pppoe(ppp(p.data), n),
    "gtp": lambda p, n: wire.ethernet(gtp_tunnel(n + 100 * p.from_client, p.data)),
    "ds_lite": softwire,
}


def in_networks(network, *talks):
    """Each talk in a network of its own."""
    wrap = NETWORKS[network]
    packets = [p._replace(data=wrap(p, n)) for n, talk in enumerate(talks, 1) for p in talk.packets]
    return sorted(packets, key=lambda packet: packet.time)


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize(("ports", "delay"), [((5, 5, 5), 0), ((5, 5, 5), 2300), ((5, 6, 7), 2300)])
def test_networks_that_reuse_an_address_hold_other_subscribers(read_files, network, ports, delay):
    talks = [
        tls(f"n{n}.example", port=50_000 + port, time=START + n * delay, isn=(n + 1) * 10**8)
        for n, port in enumerate(ports)
    ]
    packets = in_networks(network, *talks)

    flows = read_files(pcap(packets, ETHERNET)).flows

    found = sorted((flow["server_name"], flow["packets"], flow["server_ip"]) for flow in flows)
    assert found == [(f"n{n}.example", 11, "203.0.113.9") for n in range(3)]
    assert len({flow["client"] for flow in flows}) == len({flow["flow_id"] for flow in flows}) == 3
    files = (pcap(packets[at : at + 7], ETHERNET) for at in range(0, len(packets), 7))
    assert read_files(*files, task_bytes=10_000).flows == flows


def game(time=START, size=50):
    talk = Talk(time=time, server_port=9000)
    for turn in range(10):
        talk.datagram(turn % 2 == 0, bytes([turn]) * size)
    return talk


@pytest.mark.parametrize("network", ["vlan", "gtp", "ds_lite"])
def test_udp_with_the_same_endpoints_in_two_networks_is_two_flows(read_files, network):
    packets = in_networks(network, game(), game(START + 2500, 70))

    flows = read_files(pcap(packets, ETHERNET)).flows

    assert [set(map(abs, flow["sizes"])) for flow in flows] == [{50}, {70}]
    assert len({flow["client"] for flow in flows}) == 2


def test_a_ds_lite_home_is_its_ipv6_prefix_whatever_its_inner_addresses(read_files):
    talks = wire.by_time(tls(client="192.168.1.10"), tls(client="192.0.0.2"))
    packets = [packet._replace(data=softwire(packet, 1)) for packet in talks]

    flows = read_files(pcap(packets, ETHERNET)).flows

    home = wire.PSEUDONYMS.of_address("2001:db8:100::99", "default")
    assert [flow["client"] for flow in flows] == [home, home]


def test_a_ds_lite_home_that_answers_a_private_address_stays_hidden(read_files):
    talk = tls(client="100.64.0.1", server="192.168.1.10")
    packets = [
        p._replace(data=softwire(p._replace(from_client=not p.from_client), 1))
        for p in talk.packets
    ]

    (flow,) = read_files(pcap(packets, ETHERNET)).flows

    assert flow["server_ip"].startswith(wire.PSEUDONYMS.of_address("2001:db8:100::1", "default"))


ONE_SUBSCRIBER = {
    "tag_on_one_direction": lambda p, _: [
        vlan(5, p.data) if p.from_client else wire.ethernet(p.data)
    ],
    "mirrored_in_two_vlans": lambda p, _: [vlan(5, p.data), vlan(6, p.data)],
    "handover": lambda p, late: [NETWORKS["gtp"](p, 1 + (late and not p.from_client))],
    "handover_of_both_ends": lambda p, late: [NETWORKS["gtp"](p, 1 + late)],
}


@pytest.mark.parametrize("frames", ONE_SUBSCRIBER.values(), ids=ONE_SUBSCRIBER)
@pytest.mark.parametrize("table_flows", [1, 1000])
def test_one_subscriber_in_several_contexts_stays_one(read_files, frames, table_flows):
    bare = wire.by_time(tls(), game(), tls(port=50_001, time=START + SECOND))
    packets = [p._replace(data=frame) for p in bare for frame in frames(p, p.time > START + 4500)]

    flows = read_files(pcap(packets, ETHERNET), table_flows=table_flows).flows

    expected = [(flow["flow_id"], flow["sizes"], PLAIN) for flow in read_files(pcap(bare)).flows]
    assert [(flow["flow_id"], flow["sizes"], flow["client"]) for flow in flows] == expected


def test_a_public_address_is_one_subscriber_in_any_vlan(read_files):
    talks = (tls(client="198.51.100.7", port=port) for port in (50_001, 50_002))

    one, other = read_files(pcap(in_networks("vlan", *talks), ETHERNET)).flows

    assert one["client"] == other["client"]
