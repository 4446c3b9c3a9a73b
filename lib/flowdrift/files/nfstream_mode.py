"""Tells whether the sizes in an NFStream export count headers, which the file does not say."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

# What browsers and QUIC libraries pad their first datagram to.
_OPENINGS = {1200, 1220, 1230, 1232, 1250, 1252, 1280, 1330, 1350, 1357}
# UDP alone, then with IPv4 or IPv6, then with Ethernet too.
_WITH_HEADERS = {size + more for size in _OPENINGS for more in (8, 28, 48, 42, 62)} - _OPENINGS
_TCP_PACKETS_WITH_AN_ACK = 20


@dataclass
class AccountingMode:
    saw_empty_packet: bool = False
    saw_handshake: bool = False
    tcp_packets: int = 0
    quic_votes_for_headers: int = 0

    def observe(self, flows: pa.Table) -> None:
        self.saw_empty_packet |= bool(pc.any(flows["has_empty_packet"]).as_py())
        tcp = flows.filter(pc.field("protocol") == 6)
        opened = pc.or_(tcp["saw_start"], tcp["server_name"].is_valid())
        self.saw_handshake |= bool(pc.any(opened).as_py())
        self.tcp_packets += len(pc.list_flatten(tcp["sizes"]))
        quic = flows.filter((pc.field("protocol") == 17) & (pc.field("server_port") == 443))
        openings = pc.list_flatten(pc.list_slice(quic["sizes"], 0, 1))
        for sizes, vote in ((_WITH_HEADERS, 1), (_OPENINGS, -1)):
            found = pc.is_in(openings, pa.array(sizes, openings.type))
            self.quic_votes_for_headers += vote * pc.sum(found, min_count=0).as_py()

    @property
    def counts_headers(self) -> bool:
        """With headers no packet has size 0, and without them TCP's bare packets have."""
        lacks_bare_packets = self.saw_handshake or self.tcp_packets >= _TCP_PACKETS_WITH_AN_ACK
        return not self.saw_empty_packet and (lacks_bare_packets or self.quic_votes_for_headers > 0)
