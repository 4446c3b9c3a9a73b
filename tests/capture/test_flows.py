"""What a flow is: its beginning, end, sides, sizes and name."""

from itertools import pairwise

import pytest

from tests.capture import wire
from tests.capture.wire import ACK, HOUR, MIDNIGHT, RST, SECOND, SYN, Packet, Talk, pcap, tls


def only(reading):
    (flow,) = reading.flows
    return flow


def test_a_tls_connection_fills_every_column(read_files):
    talk = tls("App.Example.COM", sizes=(-1400, 64))
    hello = len(wire.hello_record("App.Example.COM"))

    flow = only(read_files(pcap(talk.packets)))

    assert len(flow.pop("flow_id")) == 32
    assert (flow.pop("end_time") - flow.pop("start_time")).microseconds == 8000
    assert str(flow.pop("day")) == "2025-03-01"
    assert flow == {
        "sensor": "default",
        "client": wire.PSEUDONYMS.of_address("10.1.2.3", "default"),
        "client_port": 50_000,
        "server_ip": "203.0.113.9",
        "server_port": 443,
        "protocol": 6,
        "saw_start": True,
        "server_name": "app.example.com",
        "dpi_protocol": "TLS",
        "packets": 9,
        "bytes": 9 * 40 + hello + 1464,
        "client_packets": 6,
        "client_bytes": 6 * 40 + hello + 64,
        "server_packets": 3,
        "server_bytes": 3 * 40 + 1400,
        "sizes": [hello, -1400, 64],
        "gaps_ms": [0, 1, 1],
        "unscorable": None,
        "truncated_packets": 0,
        "lost_segments": 0,
        "inferred_name": None,
        "name_source": None,
        "dpi_category": "Web",
        "dpi_match": "content",
    }


def test_sizes_stop_at_32_while_the_counters_go_on(read_files):
    flow = only(read_files(pcap(Talk().open().exchange(*range(-100, -10)).packets)))

    assert (flow["sizes"], flow["packets"]) == (list(range(-100, -68)), 93)


@pytest.mark.parametrize(("silence", "flows"), [(119, 1), (121, 2)])
def test_silence_ends_a_flow(read_files, silence, flows):
    talk = Talk().open().exchange(100).wait(silence * SECOND).exchange(-200)

    found = read_files(pcap(talk.packets)).flows

    assert [flow["unscorable"] for flow in found] == [None, "no_start"][:flows]


def test_an_endless_flow_is_cut_within_a_day(read_files):
    talk = Talk(time=MIDNIGHT + 11 * HOUR).open()
    while talk.time < MIDNIGHT + 50 * HOUR:
        talk.exchange(50).wait(100 * SECOND)

    flows = read_files(pcap(talk.packets)).flows

    assert [(flow["start_time"].day, flow["start_time"].hour) for flow in flows] == [
        (1, 11),
        (2, 0),
        (3, 0),
    ]


def test_one_wild_time_stamp_disturbs_no_other_packet(read_files):
    packets = tls().packets
    wild = packets[2]._replace(time=packets[2].time + 9000 * HOUR)

    flow, stray = read_files(pcap([*packets[:2], wild, *packets[3:]])).flows

    assert (flow["packets"], flow["server_name"], stray["packets"]) == (10, "app.example.com", 1)


def test_a_straggler_written_after_the_next_syn_stays_with_its_connection(read_files):
    first = tls("one.example.com")
    second = tls("two.example.com", time=first.time, isn=9_000_000).packets
    packets = [*first.packets[:-1], second[0], first.packets[-1], *second[1:]]

    flows = read_files(pcap(packets)).flows

    assert [(f["server_name"][:3], f["packets"]) for f in flows] == [("one", 11), ("two", 11)]


def test_data_in_a_syn_counts_once_and_text_in_a_reset_never(read_files):
    talk = Talk().send(True, b"d" * 500, SYN).send(False, flags=SYN | ACK)
    talk.send(True, b"d" * 500, back=500).send(False, b"go away", RST)

    assert only(read_files(pcap(talk.packets)))["sizes"] == [500]


def test_an_uncaptured_segment_is_counted_as_lost(read_files):
    packets = Talk().open().exchange(100, -500, -600, -700, 80).packets

    assert only(read_files(pcap(packets[:5] + packets[6:])))["lost_segments"] == 1
    assert only(read_files(pcap(packets[:3] + packets[4:])))["lost_segments"] == 1


@pytest.mark.parametrize("from_client", [True, False])
def test_a_keep_alive_before_any_data_is_no_payload(read_files, from_client):
    packets = Talk().open().send(from_client, b"\0", back=1).exchange(1, -1, 90).packets

    for cut in range(len(packets)):
        reading = read_files(pcap(packets[:cut]), pcap(packets[cut:]), task_bytes=10_000)

        assert only(reading)["sizes"] == [1, -1, 90], cut


def test_the_rest_of_a_udp_flow_that_was_cut_for_its_length_has_no_start(read_files):
    talk = Talk(time=MIDNIGHT + 11 * HOUR, server_port=9000)
    while talk.time < MIDNIGHT + 25 * HOUR:
        talk.datagram(True, b"\1" * 9).wait(100 * SECOND)

    assert [flow["saw_start"] for flow in read_files(pcap(talk.packets)).flows] == [True, False]


def test_a_subscriber_who_answers_is_the_client_and_is_hidden_as_the_server(read_files):
    flow = only(read_files(pcap(tls(client="198.51.100.7", server="100.64.0.9").packets)))

    assert (
        flow["client"] == flow["server_ip"] == wire.PSEUDONYMS.of_address("100.64.0.9", "default")
    )


def _hello_in_segments(data, *cuts):
    talk = Talk().open()
    for start, stop in pairwise([0, *cuts, len(data)]):
        talk.send(True, data[start:stop])
    return talk.packets


def test_a_hello_cut_at_any_byte_between_two_files_gives_its_name(read_files):
    hello = wire.hello_record("split.example.com", padding_before=10)
    for cut in range(1, len(hello)):
        packets = _hello_in_segments(hello, cut)

        reading = read_files(pcap(packets[:4]), pcap(packets[4:]), task_bytes=10_000)

        assert only(reading)["server_name"] == "split.example.com", cut


def test_a_hello_in_several_tls_records_gives_its_name(read_files):
    message = wire.hello_message("records.example.com")
    records = wire.record(message[:60]) + wire.record(message[60:])

    flow = only(read_files(pcap(_hello_in_segments(records, 30))))

    assert flow["server_name"] == "records.example.com"


def test_a_snap_length_that_spares_the_name_keeps_it(read_files):
    hello = wire.hello_record("www.google.com")
    packets = _hello_in_segments(hello)

    whole, cut = (only(read_files(pcap(packets, snap=len(hello) + room))) for room in (37, 30))

    assert (whole["server_name"], whole["dpi_protocol"]) == ("www.google.com", "TLS.Google")
    assert (cut["server_name"], cut["sizes"], cut["truncated_packets"]) == (None, [len(hello)], 1)


def test_a_name_of_any_bytes_becomes_plain_text(read_files):
    flow = only(read_files(pcap(tls(b"A\xff\x1b[2J\n.example").packets)))

    assert flow["server_name"] == "a??[2j?.example"


def test_a_final_dot_is_no_part_of_a_name(read_files):
    flow = only(read_files(pcap(tls("www.youtube.com.").packets)))

    assert (flow["server_name"], flow["dpi_protocol"]) == ("www.youtube.com", "TLS.YouTube")


@pytest.mark.parametrize("name", ["quic.example.com", "a" * 60 + "." + "b" * 60 + ".example.com"])
def test_a_quic_hello_in_two_files_gives_its_whole_name(read_files, name):
    message = wire.hello_message(name, padding_before=1300)
    talk = Talk().datagram(True, wire.quic_initial(message[:1100]))
    talk.datagram(True, wire.quic_initial(message[1100:], offset=1100, number=1))

    flow = only(read_files(*(pcap([packet]) for packet in talk.packets), task_bytes=10_000))

    assert (flow["server_name"], flow["dpi_protocol"], flow["saw_start"]) == (name, "QUIC", True)


def test_a_hello_in_a_fragmented_tunnel_gives_its_name(read_files):
    packets = []
    for ident, (time, data, _) in enumerate(
        _hello_in_segments(wire.hello_record("f.example", 900))
    ):
        body = wire.gtp(data)
        for at in reversed(range(0, len(body), 400)):
            split = (at + 400 < len(body)) << 13 | at // 8
            fragment = wire.in_tunnel(17, body[at : at + 400], ident=ident, split=split)
            packets += [Packet(time, fragment)] * 2  # as from a mirror port

    reading = read_files(pcap(packets))

    assert (only(reading)["server_name"], len(only(reading)["sizes"])) == ("f.example", 1)
    assert wire.accounted(reading.captures[0]) == len(packets)
