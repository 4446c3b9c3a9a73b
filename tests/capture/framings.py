"""Every framing that the manual lists: a link type, and how to wrap an IP datagram in it."""

import struct

from tests.capture.wire import RAW_IP, ethernet, gtp, in_tunnel, ip, udp

ETHERNET = 1
MACS = bytes(range(2, 14))


def typed(datagram):
    return ethernet(datagram)[12:]


def tagged(tags, datagram):
    return MACS + bytes.fromhex(tags) + typed(datagram)


def vlan(number, datagram):
    return tagged(f"8100{number:04x}", datagram)


def ppp(datagram):
    return (b"\0\x57" if datagram[0] >> 4 == 6 else b"\0\x21") + datagram


def pppoe(body, session=7):
    return struct.pack("!BxHH", 0x11, session, len(body)) + body


def label(bottom):
    return struct.pack("!I", 99 << 12 | bottom << 8)


def wifi(datagram, control=b"\x08\x01", more=b""):
    return (
        control
        + bytes(2)
        + MACS
        + MACS[:6]
        + bytes(2)
        + more
        + b"\xaa\xaa\3\0\0\0"
        + typed(datagram)
    )


def nflog(datagram, order):
    mark = struct.pack(f"{order}HHI", 8, 2, 77)
    return b"\2\0\0\0" + mark + struct.pack(f"{order}HH", 4 + len(datagram), 9) + datagram


def in_udp(port, body, source=9):
    return in_tunnel(17, udp(source, port, body))


def in_ipv6(protocol, body, source="2001:db8:f::1", target="2001:db8:f::2"):
    return ip(source, target, protocol, body)


def gre(flags, kind, fields, body):
    return in_tunnel(47, struct.pack("!HH", flags, kind) + fields + body)


def vxlan(network, datagram):
    return in_udp(4789, struct.pack("!II", 8 << 24, network << 8) + ethernet(datagram))


def gtp_tunnel(number, datagram):
    return in_udp(2152, struct.pack("!BBHI", 0x30, 255, len(datagram), number) + datagram, 2152)


def ip_protocol(datagram):
    return 41 if datagram[0] >> 4 == 6 else 4


def nsh(datagram):
    return b"\0\x02\x02" + bytes([1 + (datagram[0] >> 4 == 6)]) + b"\0\0\1\xff" + datagram


def _gtp_with_extension(datagram):
    body = bytes([0, 0, 0, 0x85, 1, 0x10, 9, 0]) + datagram
    return in_udp(2152, struct.pack("!BBHI", 0x34, 255, len(body), 7) + body)


LINKS = {
    "ethernet": (ETHERNET, ethernet),
    "ethernet_padded": (ETHERNET, lambda d: ethernet(d).ljust(60, b"\0") + b"FCS!"),
    "raw_ip_by_version": (228, bytes),
    "cooked_v1": (113, lambda d: struct.pack("!3H8s", 4, 1, 6, MACS) + typed(d)),
    "cooked_v2": (276, lambda d: typed(d)[:2] + struct.pack("!2xIHBB8s", 2, 1, 4, 6, MACS) + d),
    "loopback": (0, lambda d: b"\2\0\0\0" + d),
    "loopback_openbsd": (108, lambda d: b"\0\0\0\2" + d),
    "nflog": (239, lambda d: nflog(d, "<")),
    "nflog_big_endian": (239, lambda d: nflog(d, ">")),
    "ppp": (9, lambda d: b"\xff\x03" + ppp(d)),
    "ppp_compressed": (9, lambda d: ppp(d)[1:]),
    "ppp_in_hdlc": (50, lambda d: b"\xff\x03" + ppp(d)),
    "pppoe_link": (51, lambda d: pppoe(ppp(d))),
    "cisco_hdlc": (104, lambda d: b"\x0f\0" + typed(d)),
    "wifi": (105, wifi),
    "wifi_with_qos": (105, lambda d: wifi(d, b"\x88\x03", bytes(8))),
    "radiotap": (127, lambda d: b"\0\0\x0a\0" + bytes(6) + wifi(d)),
    "wifi_called_ethernet": (ETHERNET, wifi),
}
TAGS = {
    "vlan": lambda d: vlan(100, d),
    "vlan_three_deep": lambda d: tagged("88a80001 91000002 81000003", d),
    "mpls": lambda d: MACS + b"\x88\x47" + label(0) + label(1) + d,
    "mpls_control_word": lambda d: MACS + b"\x88\x47" + label(1) + bytes(4) + ethernet(d),
    "pppoe": lambda d: MACS + b"\x88\x64" + pppoe(ppp(d)),
    "pppoe_in_vlans": lambda d: MACS + bytes.fromhex("81000001 81000002 8864") + pppoe(ppp(d)),
    "backbone_bridging": lambda d: MACS + bytes.fromhex("88a80001 88e7 00000005") + ethernet(d),
    "vn_tag": lambda d: tagged("8926 80010002", d),
    "port_extension": lambda d: tagged("893f 000000010000", d),
    "cisco_group_tag": lambda d: tagged("8909 010100010005", d),
    "cisco_time_tag": lambda d: tagged("8988 010203040506", d),
    "fabric_path": lambda d: MACS + bytes.fromhex("8903 0060") + ethernet(d),
    "arista_64_bits": lambda d: tagged("d28b 00010010 0102030405060708", d),
    "arista_48_bits": lambda d: tagged("d28b 00010020 010203040506", d),
    "marvell": lambda d: tagged("dada 0000c0080000", d),
    "hsr": lambda d: tagged("892f 00400001", d),
    "redundancy_tag": lambda d: tagged("f1c1 00000001", d),
    "trill": lambda d: MACS + bytes.fromhex("22f3 003f00010002") + vlan(5, d),
    "macsec_in_the_clear": lambda d: tagged("88e5 2000 00000001 0102030405060001", d) + bytes(16),
    "nsh": lambda d: MACS + b"\x89\x4f" + nsh(d),
    "snap": lambda d: tagged("0100 aaaa03000000", d),
}
TUNNELS = {
    "gtp": lambda d: in_tunnel(17, gtp(d)),
    "gtp_with_extension": _gtp_with_extension,
    "gtp_in_ipv6": lambda d: in_ipv6(17, gtp(d)),
    "gtp_in_vxlan": lambda d: vxlan(1, in_tunnel(17, gtp(d))),
    "gre": lambda d: in_tunnel(47, b"\0\0" + typed(d)),
    "gre_with_all_fields": lambda d: in_tunnel(47, b"\xb0\0" + typed(d)[:2] + b"12345678abcd" + d),
    "gre_in_udp": lambda d: in_udp(4754, b"\0\0" + typed(d)),
    "mpls_in_gre": lambda d: gre(0, 0x8847, label(0) + label(1), d),
    "ethernet_in_gre": lambda d: gre(0, 0x6558, b"", ethernet(d)),
    "wccp": lambda d: gre(0, 0x883E, bytes(4), d),
    "pptp": lambda d: gre(0x3001, 0x880B, bytes(7) + b"\x80", ppp(d)[1:]),
    "erspan_1": lambda d: gre(0, 0x88BE, b"", ethernet(d)),
    "erspan_2": lambda d: gre(0x1000, 0x88BE, bytes(4) + b"\x10" + bytes(7), ethernet(d)),
    "erspan_3": lambda d: gre(0x1000, 0x22EB, bytes(4) + b"\x20" + bytes(11), ethernet(d)),
    "ethernet_in_mpls": lambda d: in_tunnel(137, label(1) + b"\x45" + ethernet(d)[1:]),
    "mpls_in_udp": lambda d: in_udp(6635, label(0) + label(1) + d),
    "vxlan": lambda d: vxlan(5001, d),
    "vxlan_gpe": lambda d: in_udp(4790, b"\x0c\0\0\4\0\0\1\0" + nsh(d)),
    "geneve": lambda d: in_udp(6081, b"\x02\0\x65\x58\0\0\1\0" + b"\xff\1\1\1abcd" + ethernet(d)),
    "l2tp": lambda d: in_udp(1701, b"\0\2\0\1\0\2\xff\x03" + ppp(d)),
    "l2tp_with_all_fields": lambda d: in_udp(1701, b"\x4a\2" + bytes(10) + b"\0\2.." + ppp(d)),
    "l2tp_compressed": lambda d: in_udp(1701, b"\0\2\0\1\0\xc0" + ppp(d)[1:]),
    "capwap": lambda d: in_udp(5247, b"\0\x10\x42\0" + bytes(4) + ethernet(d)),
    "capwap_of_wifi": lambda d: in_udp(5247, b"\0\x20\x43\x20" + bytes(12) + wifi(d, b"\x01\x08")),
    "lisp": lambda d: in_udp(4341, b"\x88\1\2\3\0\0\1\0" + d),
    "tzsp": lambda d: in_udp(37008, b"\1\0\0\1\1" + ethernet(d)),
    "ether_ip": lambda d: in_tunnel(97, b"\x30\0" + ethernet(d)),
    "ip_in_ip": lambda d: in_tunnel(ip_protocol(d), d),
    "srv6": lambda d: in_ipv6(43, bytes([ip_protocol(d), 2, 4]) + bytes(21) + d),
    "authentication_header": lambda d: in_tunnel(51, bytes([ip_protocol(d), 4]) + bytes(22) + d),
}
FRAMINGS = (
    LINKS
    | {name: (ETHERNET, wrap) for name, wrap in TAGS.items()}
    | {name: (RAW_IP, wrap) for name, wrap in TUNNELS.items()}
)


def framed(packets, wrap):
    return [packet._replace(data=wrap(packet.data)) for packet in packets]
