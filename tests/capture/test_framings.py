"""However packets are framed and filed, the flows are those of the bare packets."""

import struct

import pytest

from tests.capture import wire
from tests.capture.framings import ETHERNET, FRAMINGS, MACS, framed, in_udp, ppp, pppoe, tagged
from tests.capture.test_damage import COMPRESSORS
from tests.capture.wire import HOUR, MIDNIGHT, SECOND, Packet, Talk, block, pcap, pcapng, tls

PACKETS = wire.by_time(
    tls(),
    tls(client="fd00::7", server="2001:db8::9", time=MIDNIGHT + HOUR + 500),
    Talk(port=40_000, server_port=9000).datagram(True, b"\1" * 90).datagram(False, b"\2" * 700),
)


@pytest.fixture(scope="module")
def plain(read_files):
    flows = read_files(pcap(PACKETS)).flows
    assert [flow["packets"] for flow in flows if flow["server_name"]] == [11, 11]
    return flows


def sound_flows(reading):
    assert [capture["problem"] for capture in reading.captures] == [None]
    return reading.flows


@pytest.mark.parametrize(("link", "wrap"), FRAMINGS.values(), ids=FRAMINGS)
def test_a_framing_gives_the_inner_flows(read_files, plain, link, wrap):
    assert sound_flows(read_files(pcap(framed(PACKETS, wrap), link))) == plain


def test_compressed_ppp_is_read_whatever_byte_comes_before_it(read_files):
    def wrap(datagram):
        return MACS + b"\x88\x64" + pppoe(ppp(datagram)[1:])

    packets = Talk().open().exchange(*range(1, 257)).packets

    assert [f["packets"] for f in read_files(pcap(framed(packets, wrap), ETHERNET)).flows] == [259]


def classic(order, magic, ticks=1, more=b""):
    head = struct.pack(f"{order}IHH8xII", magic, 2, 4, 65_535, wire.RAW_IP)
    return head + b"".join(
        struct.pack(f"{order}4I", time // SECOND, time % SECOND * ticks, len(data), len(data))
        + more
        + data
        for time, data, _ in PACKETS
    )


def two_interfaces():
    nanoseconds = block(1, struct.pack("<H2xIHHB3x4x", ETHERNET, 0, 9, 1, 9))
    blocks = []
    for time, data, from_client in PACKETS:
        time, data = (time * 1000, wire.ethernet(data)) if from_client else (time, data)
        fields = (from_client, *divmod(time, 2**32), len(data), len(data))
        blocks.append(block(6, struct.pack("<5I", *fields) + data))
    return pcapng([]) + nanoseconds + b"".join(blocks)


FILES = {
    "big_endian": classic(">", 0xA1B2C3D4),
    "nanoseconds": classic("<", 0xA1B23C4D, ticks=1000),
    "nanoseconds_big_endian": classic(">", 0xA1B23C4D, ticks=1000),
    "kuznetzov": classic("<", 0xA1B2CD34, more=b"\2\0\0\0\x08\0\4\0"),
    "red_hat": classic("<", 0xA1B2C3D4, more=b"\2\0\0\0\x08\0\4\0"),
    "suse": classic("<", 0xA1B2CD34, more=b"\2\0\0\0\x08\0\4\0" + bytes(4)),
    "nokia": classic("<", 0xA1B2C3D4, more=bytes(4)),
    "pcapng_sections": pcapng(PACKETS[:9]) + pcapng(framed(PACKETS[9:], wire.ethernet), ETHERNET),
    "pcapng_interfaces": two_interfaces(),
} | {
    name: compress(pcap(PACKETS)[:999]) + compress(pcap(PACKETS)[999:])
    for name, compress in COMPRESSORS.items()
}


@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_a_file_format_gives_the_same_flows(read_files, plain, content):
    assert sound_flows(read_files(content)) == plain


def with_options(datagram):
    if datagram[0] >> 4 == 6:
        options = bytes([60, 0, 1, 4, 0, 0, 0, 0, datagram[6], 0, 1, 4, 0, 0, 0, 0])
        fields = struct.pack("!HB", len(datagram) - 24, 0)
        return [datagram[:4] + fields + datagram[7:40] + options + datagram[40:]]
    fields = struct.pack("!BxH", 0x46, len(datagram) + 4)
    return [fields + datagram[4:20] + b"\x94\4\0\0" + datagram[20:]]


def in_fragments(datagram):
    is_ipv6 = datagram[0] >> 4 == 6
    head, body = datagram[: 20 << is_ipv6], datagram[20 << is_ipv6 :]
    for at in range(0, len(body), 400):
        piece, more = body[at : at + 400], at + 400 < len(body)
        if is_ipv6:
            piece = struct.pack("!BxHI", head[6], at | more, len(body)) + piece
            yield head[:4] + struct.pack("!HB", len(piece), 44) + head[7:] + piece
        else:
            split = struct.pack("!H", more << 13 | at // 8)
            yield head[:2] + (20 + len(piece)).to_bytes(2) + head[4:6] + split + head[8:] + piece


def with_no_length(datagram):
    at = 4 if datagram[0] >> 4 == 6 else 2
    return [datagram[:at] + bytes(2) + datagram[at + 2 :]]


@pytest.mark.parametrize("change", [with_options, in_fragments, with_no_length])
def test_a_variant_of_ip_gives_the_same_sizes_and_names(read_files, plain, change):
    packets = [Packet(time, data) for time, whole, _ in PACKETS for data in change(whole)]

    flows = sound_flows(read_files(pcap(packets)))

    columns = ("flow_id", "packets", "sizes", "server_name")
    assert [list(map(f.get, columns)) for f in flows] == [list(map(f.get, columns)) for f in plain]


@pytest.mark.parametrize("port", [2152, 4789, 4790, 6081, 1701, 37008, 4754, 6635, 4341, 5247])
def test_a_client_that_draws_a_tunnel_port_keeps_its_flow(read_files, port):
    talk = Talk(port=port).datagram(True, b"\x41" * 90).datagram(False, b"\x48" * 700)

    assert [flow["sizes"] for flow in read_files(pcap(talk.packets)).flows] == [[90, -700]]


UNKNOWN = {
    "EtherType 0x8874": (lambda d: tagged("8874 00000000", d), "refused"),
    "EtherType 0x88e5": (lambda d: tagged("88e5 0c00 00000001", d), "refused"),
    "PPP that is compressed": (lambda d: MACS + b"\x88\x64" + pppoe(b"\0\xfd" + d), "refused"),
    "IP protocol 50": (lambda d: wire.ethernet(wire.in_tunnel(50, d)), "refused"),
    "UDP port 8888": (lambda d: wire.ethernet(in_udp(8888, bytes(11) + d, 40_000)), "damaged"),
}


@pytest.mark.parametrize("named", UNKNOWN)
def test_a_header_that_is_not_known_is_named(read_files, named):
    wrap, state = UNKNOWN[named]

    (capture,) = read_files(pcap(framed(PACKETS, wrap), ETHERNET)).captures

    assert (capture["state"], named in capture["problem"]) == (state, True)


def test_an_unknown_tag_on_one_direction_marks_the_capture(read_files):
    packets = [
        p._replace(data=tagged("" if p.from_client else "8874 0000", p.data)) for p in PACKETS
    ]

    (capture,) = read_files(pcap(packets, ETHERNET)).captures

    assert (capture["state"], "EtherType 0x8874" in capture["problem"]) == ("damaged", True)


def test_the_chatter_of_a_quiet_link_is_no_problem(read_files):
    kinds = (b"\x08\x06", b"\x88\xcc", b"\x88\x09", b"\0\x27", b"\x88\x64" + pppoe(b"\xc0\x21"))
    frames = [MACS + kind + bytes(46) for kind in kinds]
    frames.append(wire.ethernet(wire.in_tunnel(89, bytes(44))))

    (capture,) = read_files(pcap([Packet(MIDNIGHT, f) for f in frames * 3], ETHERNET)).captures

    assert (capture["state"], capture["skipped_not_ip"]) == ("read", 15)
