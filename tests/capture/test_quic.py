"""A QUIC hello gives its name however it is sent, and a connection is one flow."""

import pytest

from tests.capture import wire
from tests.capture.wire import QUIC_2, SECOND, Talk, crypto, pcap, quic_packet

NAME = "video.example.com"
HELLO = wire.hello_message(NAME, padding_before=1300)
LONG = wire.hello_message(NAME, padding_before=9000)
FRONT, BACK, ACK = crypto(HELLO[:1100]), crypto(HELLO[1100:], 1100), b"\2\0\0\0\0"
FIRST, SERVERS = b"first id", b"a server's own id"
ANSWER = (False, quic_packet(ACK, FIRST, to=b"", sender=b"server"))
HANDSHAKE = b"\xe0\0\0\0\1\0\0\x40\x28" + bytes(40)


def sent(*datagrams):
    return [(True, datagram) for datagram in datagrams]


OPENINGS = {
    "resent_behind_an_ack": [
        (True, quic_packet(FRONT, FIRST)),
        ANSWER,
        (True, quic_packet(ACK + BACK, FIRST, 2, to=SERVERS)),
    ],
    "resent_in_other_cuts": sent(
        quic_packet(FRONT),
        quic_packet(FRONT, number=2),
        quic_packet(crypto(HELLO[700:], 700), number=3),
    ),
    "coalesced": sent(quic_packet(FRONT, size=0) + quic_packet(BACK, number=1, size=0) + HANDSHAKE),
    "keyed_anew_after_a_retry": [
        (True, quic_packet(FRONT, FIRST)),
        (False, b"\xf0\0\0\0\1\0\x11" + SERVERS + bytes(40)),
        *sent(*(quic_packet(part, SERVERS, 2, token=b"t" * 300) for part in (FRONT, BACK))),
    ],
    "into_version_2": sent(
        quic_packet(FRONT, FIRST), quic_packet(BACK, FIRST, 1, to=SERVERS, version=QUIC_2)
    ),
    "scrambled": sent(
        quic_packet(b"\1" + crypto(HELLO[-15:], len(HELLO) - 15) + bytes(9) + crypto(HELLO[:70])),
        quic_packet(crypto(HELLO[70:-15], 70), number=1),
    ),
    "over_4_kb": sent(
        *(
            quic_packet(crypto(LONG[at : at + 1100], at), number=at // 1100)
            for at in range(0, 9900, 1100)
        )
    ),
    "first_packet_lost": sent(quic_packet(BACK, number=1)),
}


def connection(talk, opening):
    for from_client, datagram in opening:
        talk.datagram(from_client, datagram)
    return talk.datagram(True, b"\x41" * 80).datagram(False, b"\x52" * 1200)


@pytest.mark.parametrize("opening", OPENINGS.values(), ids=OPENINGS)
def test_a_hello_gives_its_name_from_one_file_or_many(read_files, opening):
    packets = connection(Talk(), opening).packets

    (flow,) = read_files(pcap(packets)).flows

    assert (flow["server_name"], flow["dpi_protocol"], flow["saw_start"]) == (NAME, "QUIC", True)
    assert read_files(*(pcap([packet]) for packet in packets), task_bytes=10_000).flows == [flow]


@pytest.mark.parametrize("pause", [0, 30 * SECOND])
@pytest.mark.parametrize("table_flows", [1, 1000])
def test_a_second_connection_on_the_same_ports_is_a_second_flow(read_files, pause, table_flows):
    talk = connection(Talk(), OPENINGS["coalesced"]).wait(pause)
    connection(talk, sent(quic_packet(crypto(wire.hello_message("www.youtube.com")), b"other id")))

    flows = read_files(pcap(talk.packets), table_flows=table_flows).flows

    assert [(f["server_name"], f["dpi_protocol"], f["packets"]) for f in flows] == [
        (NAME, "QUIC", 3),
        ("www.youtube.com", "QUIC.YouTube", 3),
    ]


@pytest.mark.parametrize("name", ["resent_behind_an_ack", "keyed_anew_after_a_retry"])
def test_an_initial_that_is_resent_after_the_first_data_begins_no_flow(read_files, name):
    talk = connection(connection(Talk(), OPENINGS[name]), OPENINGS[name][-1:])

    assert [flow["packets"] for flow in read_files(pcap(talk.packets)).flows] == [len(talk.packets)]


def test_an_initial_that_claims_endless_frames_is_passed_over(read_files):
    packet = quic_packet(b"\2\0\0" + b"\xff" * 8, FIRST)
    talk = Talk().datagram(True, packet[:17] + b"\xff" * 8 + packet[19:])

    assert [flow["server_name"] for flow in read_files(pcap(talk.packets)).flows] == [None]


@pytest.mark.parametrize(
    ("port", "payload", "saw_start"),
    [
        (443, b"\x45" + b"q" * 40, False),
        (443, b"\x05" + b"q" * 40, False),  # the fixed bit is greased
        (8443, b"\x45" + b"q" * 40, False),
        (7000, HANDSHAKE, False),
        (7000, b"\x17\xfe\xfd" + b"q" * 40, False),  # DTLS
        (51820, b"\4\0\0\0" + b"q" * 60, False),  # WireGuard
        (443, b"\1\0\0\0" + b"q" * 144, True),
        (443, b"\0\1\0\x20\x21\x12\xa4\x42" + b"q" * 44, True),  # STUN
    ],
)
def test_the_rest_of_a_connection_has_no_start(read_files, port, payload, saw_start):
    talk = Talk(server_port=port).datagram(True, payload).datagram(False, b"\x52" * 900)

    assert [flow["saw_start"] for flow in read_files(pcap(talk.packets)).flows] == [saw_start]
