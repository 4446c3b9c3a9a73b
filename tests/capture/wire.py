"""Builds packets and capture files for tests, and reads them back as flows."""

import hmac
import struct
from ipaddress import ip_address
from typing import NamedTuple

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from flowdrift.capture.local import CaptureFlows
from flowdrift.capture.pseudonyms import Pseudonyms
from flowdrift.settings.capture import IngestSettings, Source

KEY = b"a key for tests"
PSEUDONYMS = Pseudonyms.of(KEY, IngestSettings())
SECOND = 1_000_000
HOUR = 3600 * SECOND
MIDNIGHT = 1_740_787_200 * SECOND  # 1 March 2025, UTC
FIN, SYN, RST, ACK = 1, 2, 4, 16
RAW_IP = 101
QUIC_2 = 0x6B3343CF


class Packet(NamedTuple):
    time: int
    data: bytes
    from_client: bool = True


def ip(source, target, protocol, body, ident=0, split=0):
    ends = ip_address(source).packed + ip_address(target).packed
    if len(ends) == 32:
        return struct.pack("!IHBB", 6 << 28, len(body), protocol, 64) + ends + body
    return struct.pack("!BxHHHBB2x", 0x45, 20 + len(body), ident, split, 64, protocol) + ends + body


def udp(source_port, target_port, payload):
    return struct.pack("!4H", source_port, target_port, 8 + len(payload), 0) + payload


def ethernet(datagram):
    return bytes(range(2, 14)) + (b"\x86\xdd" if datagram[0] >> 4 == 6 else b"\x08\0") + datagram


def in_tunnel(protocol, body, **fields):
    return ip("192.0.2.1", "192.0.2.2", protocol, body, **fields)


def gtp(datagram):
    return udp(2152, 2152, struct.pack("!BBHI", 0x30, 255, len(datagram), 7) + datagram)


class Talk:
    """One conversation, a millisecond a packet. `packets` collects raw IP datagrams."""

    def __init__(
        self,
        time=MIDNIGHT + HOUR,
        port=50_000,
        client="10.1.2.3",
        server="203.0.113.9",
        isn=7_000,
        server_port=443,
    ):
        self.time, self.packets = time, []
        self.ends = {True: (client, port), False: (server, server_port)}
        self.seq = {True: isn, False: isn * 31 % 2**32}

    def _add(self, from_client, protocol, body):
        source, target = self.ends[from_client][0], self.ends[not from_client][0]
        datagram = ip(source, target, protocol, body, ident=len(self.packets) + 1)
        self.packets.append(Packet(self.time, datagram, from_client))
        self.time += 1000
        return self

    def _ports(self, from_client):
        return self.ends[from_client][1], self.ends[not from_client][1]

    def send(self, from_client, payload=b"", flags=ACK, back=0):
        """`back` sends old sequence numbers again."""
        seq, ack = self.seq[from_client] - back, self.seq[not from_client]
        fields = (*self._ports(from_client), seq % 2**32, ack % 2**32, 0x50, flags, 65_535)
        end = seq + len(payload) + bool(flags & (SYN | FIN))
        self.seq[from_client] = max(self.seq[from_client], end)
        return self._add(from_client, 6, struct.pack("!HHIIBBH4x", *fields) + payload)

    def datagram(self, from_client, payload):
        return self._add(from_client, 17, udp(*self._ports(from_client), payload))

    def open(self):
        return self.send(True, flags=SYN).send(False, flags=SYN | ACK).send(True)

    def exchange(self, *sizes):
        for size in sizes:
            self.send(size > 0, (b"\x17\x03\x03" + b"x" * abs(size))[: abs(size)])
        return self

    def close(self):
        return self.send(True, flags=FIN | ACK).send(False, flags=FIN | ACK).send(True)

    def wait(self, microseconds):
        self.time += microseconds
        return self


def tls(name="app.example.com", sizes=(-1400, -300, 64, -900), **talk):
    return Talk(**talk).open().send(True, hello_record(name)).exchange(*sizes).close()


def _sized(width, body):
    return len(body).to_bytes(width) + body


def hello_message(name, padding_before=0):
    name = name.encode() if isinstance(name, str) else name
    extensions = b"\0\x15" + _sized(2, bytes(padding_before))
    if name is not None:
        extensions += b"\0\0" + _sized(2, _sized(2, b"\0" + _sized(2, name)))
    extensions += b"\0\x2b" + _sized(2, b"\x02\x03\x04")
    body = b"\x03\x03" + bytes(range(32)) + b"\0" + _sized(2, b"\x13\x01") + b"\x01\0"
    return b"\x01" + _sized(3, body + _sized(2, extensions))


def record(message):
    return b"\x16\x03\x01" + _sized(2, message)


def hello_record(name, padding_before=0):
    return record(hello_message(name, padding_before))


def crypto(data, offset=0):
    return struct.pack("!BHH", 6, 0x4000 | offset, 0x4000 | len(data)) + data


def quic_packet(
    frames,
    keyed_by=bytes(range(8)),
    number=0,
    *,
    to=None,
    token=b"",
    size=1200,
    version=1,
    sender=b"client",
):
    """An Initial packet, protected as RFC 9001 section 5 and RFC 9369 say."""

    def expand(secret, label, size):
        info = size.to_bytes(2) + _sized(1, b"tls13 " + label) + b"\0\x01"
        return hmac.digest(secret, info, "sha256")[:size]

    salt, prefix, first = {
        1: ("38762cf7f55934b34d179ae6a4c80cadccbb7f0a", b"quic ", 0xC0),
        QUIC_2: ("0dede3def700a6db819381be6e269dcbf9bd2ed9", b"quicv2 ", 0xD0),
    }[version]
    secret = expand(hmac.digest(bytes.fromhex(salt), keyed_by, "sha256"), sender + b" in", 32)
    frames = frames.ljust(size, b"\0")
    header = struct.pack("!BI", first, version) + _sized(1, keyed_by if to is None else to)
    header += struct.pack("!xH", 0x4000 | len(token)) + token
    header += struct.pack("!HB", 0x4000 | len(frames) + 17, number)
    nonce = (int.from_bytes(expand(secret, prefix + b"iv", 12)) ^ number).to_bytes(12)
    sealed = AESGCM(expand(secret, prefix + b"key", 16)).encrypt(nonce, frames, header)
    masker = Cipher(algorithms.AES(expand(secret, prefix + b"hp", 16)), modes.ECB()).encryptor()
    mask = masker.update(sealed[3:19])
    return bytes([header[0] ^ mask[0] & 15]) + header[1:-1] + bytes([number ^ mask[1]]) + sealed


def quic_initial(data, offset=0, number=0):
    return quic_packet(crypto(data, offset), number=number)


def dns_response(name, *answers):
    """Each answer is an address, or the target of a CNAME."""

    def spelled(name):
        return b"".join(_sized(1, label.encode()) for label in name.split(".")) + b"\0"

    message = struct.pack("!6H", 7, 0x8180, 1, len(answers), 0, 0) + spelled(name) + b"\0\1\0\1"
    owner = 12
    for answer in answers:
        is_alias = answer[-1].isalpha()
        data = spelled(answer) if is_alias else ip_address(answer).packed
        kind = 5 if is_alias else {4: 1, 16: 28}[len(data)]
        message += struct.pack("!3HI", 0xC000 | owner, kind, 1, 60) + _sized(2, data)
        owner = len(message) - len(data) if is_alias else owner
    return message


def lookup(time, name, *answers, client="10.1.2.3"):
    talk = Talk(time, 1024 + time // 1000 % 60_000, client, "192.0.2.53", server_port=53)
    return talk.datagram(False, dns_response(name, *answers))


def by_time(*talks):
    return sorted((p for talk in talks for p in talk.packets), key=lambda packet: packet.time)


def pcap(packets, link=RAW_IP, snap=262_144):
    records = (
        struct.pack("<4I", *divmod(time, SECOND), len(data[:snap]), len(data)) + data[:snap]
        for time, data, _ in packets
    )
    return struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, snap, link) + b"".join(records)


def block(kind, body):
    body += bytes(-len(body) % 4)
    return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)


def pcapng(packets, link=RAW_IP, options=b""):
    section = block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))
    blocks = (
        block(6, struct.pack("<5I", 0, *divmod(time, 2**32), len(data), len(data)) + data)
        for time, data, _ in packets
    )
    return section + block(1, struct.pack("<H2xI", link, 0) + options) + b"".join(blocks)


def write_files(folder, *contents):
    folder.mkdir(parents=True, exist_ok=True)
    for number, content in enumerate(contents):
        (folder / f"cap{number}.pcap").write_bytes(content)
    return folder


class Reading(NamedTuple):
    flows: list
    captures: list


def read(path, **cutting):
    reading = CaptureFlows([Source(path=str(path))], PSEUDONYMS, IngestSettings(), **cutting)
    flows = [row for batch in reading.batches() for row in batch.to_pylist()]
    return Reading(in_order(flows), reading.captures)


def in_order(flows):
    return sorted(flows, key=lambda row: (row["start_time"], row["flow_id"]))


def accounted(capture):
    skipped = sum(count for name, count in capture.items() if name.startswith("skipped_"))
    return capture["packets_in_flows"] + skipped
