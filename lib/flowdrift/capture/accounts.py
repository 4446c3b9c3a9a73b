"""Turns the reports on a file's pieces into its row of `captures`."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from flowdrift.capture.files import CaptureFile, to_time
from flowdrift.capture.heads import Head, digest_text
from flowdrift.capture.overlaps import thin_marks
from flowdrift.capture.pieces import Report, widened, wrapped
from flowdrift.tables.traffic import SKIP_REASONS

Capture = dict[str, Any]

READ, EMPTY, DAMAGED, REFUSED = "read", "empty", "damaged", "refused"
MISDATED, LATE, LOST = "misdated", "late", "lost"
_OUTCOME_COLUMNS = {"in_flows": "packets_in_flows"} | {r: f"skipped_{r}" for r in SKIP_REASONS}
# Unlike other skipped packets, these may well have been traffic.
_LOSSES = {
    "unsupported_link": "are of a link type that carries no IP, or that flowdrift does not know",
    "no_time": "have no usable time stamp",
}
_IP_PROTOCOL, _PPP, _WIFI = 0x10000, 0x880B, 0x10101
# What the devices on any link say to each other: ARP, LLDP, LACP, PTP, EAPOL, PPPoE discovery, and
# the like; and ICMP, IGMP, OSPF, VRRP and others of routers. IEEE 802.3 lengths count as such too.
_HOUSEKEEPING = {
    *(0x0806, 0x8035, 0x88CC, 0x8808, 0x8809, 0x88F7, 0x888E, 0x8863, 0x8902, 0x9000, 0x6002),
    *(0x2000, 0x2003, 0x2004, 0x0842, 0x887B, 0x88E1, 0x8899, 0x8912, 0x893A, 0x88D9),
    *(_IP_PROTOCOL + number for number in (1, 2, 58, 59, 88, 89, 103, 112)),
}
_UNREAD_SHARE, _TUNNELLED_SHARE = 0.2, 0.5


def pieces_fit(reports: Sequence[Report]) -> bool:
    """Whether each piece began just where the one before it ended, which proves every guess."""
    return all(
        earlier.ends is not None and earlier.ends == later.begins and not later.is_unreadable
        for earlier, later in pairwise(reports)
    )


def unreadable_id(sensor: str, path: str) -> str:
    """Not the id of the file's content, so that the next run tries the file again."""
    return digest_text(sensor.encode(), path.encode())


def _layer_name(layer: int) -> str:
    names = {_PPP: "PPP that is compressed or encrypted", _WIFI: "Wi-Fi that is encrypted"}
    number = f"EtherType 0x{layer:04x}" if layer < _IP_PROTOCOL else f"IP protocol {layer & 0xFF}"
    return names.get(layer, number)


def _not_understood(reports: Sequence[Report], packets: int) -> list[str]:
    """Traffic under a header that flowdrift does not know, if there is much of it."""
    problems = []
    dead_ends = sum((report.dead_ends for report in reports), Counter[int]())
    unread = Counter({k: n for k, n in dead_ends.items() if k > 1500 and k not in _HOUSEKEEPING})
    # Subscribers run IPsec too, so it takes more of an IP protocol to show the link's tunnel.
    under_tags = sum(count for layer, count in unread.items() if layer >> 8 != _IP_PROTOCOL >> 8)
    if under_tags > _UNREAD_SHARE * packets or unread.total() > _TUNNELLED_SHARE * packets:
        layers = ", ".join(_layer_name(layer) for layer, _ in unread.most_common(3))
        problems.append(
            f"{unread.total():,} of its {packets:,} packets have a header that flowdrift cannot "
            f"look behind ({layers}); capture where that is off, or strip it"
        )
    ports = sum((report.tunnel_ports for report in reports), Counter[int]())
    port = min(ports, key=lambda port: (-ports[port], port), default=0)
    if ports[port] > _TUNNELLED_SHARE * sum(report.surveyed for report in reports):
        problems.append(
            f"most of its packets lie in a tunnel on UDP port {port} that flowdrift does not know, "
            "so their flows are the tunnel's own; capture outside it, or strip its header"
        )
    return problems


def account_for(
    file: CaptureFile, head: Head | None, reports: Sequence[Report], known: Capture | None = None
) -> Capture:
    """`known` is the row of the file's beginning, if an earlier run read that."""
    outcomes = sum((report.outcomes for report in reports), Counter[str]())
    outcomes.update({name: known[column] for name, column in _OUTCOME_COLUMNS.items() if known})
    packets = sum(report.packets for report in reports)
    problems = [problem for report in reports for problem in report.problems]
    problems += [
        f"{outcomes[reason]:,} of its {packets:,} packets {text}"
        for reason, text in _LOSSES.items()
        if outcomes[reason]
    ]
    unparsed = outcomes["headers_cut"] + outcomes["malformed"] + outcomes["too_deep"]
    if 2 * unparsed > packets:
        problems.append(f"{unparsed:,} of its {packets:,} packets have cut or unsound headers")
    problems += _not_understood(reports, sum(sum(r.outcomes.values()) for r in reports))
    state = READ if packets else EMPTY
    if problems:
        state = DAMAGED if outcomes["in_flows"] else REFUSED
    firsts = [report.first_us for report in reports if report.first_us is not None]
    lasts = [report.last_us for report in reports if report.last_us is not None]
    is_unreadable = any(report.is_unreadable for report in reports)
    marks = thin_marks(np.concatenate([Report(0).marks, *(report.marks for report in reports)]))
    damage = widened((span for report in reports for span in report.damage_spans), 0)
    capture_id = (
        head.capture_id if head and not is_unreadable else unreadable_id(file.sensor, file.path)
    )
    return {
        "capture_id": capture_id,
        "sensor": file.sensor,
        "path": file.path,
        "state": state,
        "problem": "; ".join(problems) or None,
        "file_bytes": file.size,
        "first_packet": to_time(min(firsts)) if firsts else None,
        "last_packet": to_time(max(lasts)) if lasts else None,
        "packets": packets,
        **{column: outcomes[name] for name, column in _OUTCOME_COLUMNS.items()},
        "truncated_packets": sum(report.truncated for report in reports),
        "damaged_bytes": sum(report.damaged_bytes for report in reports),
        "table_overflows": sum(report.table_overflows for report in reports),
        "head_digests": list(head.digests) if head else [],
        "packets_digest": wrapped(sum(report.digest for report in reports)),
        "packet_marks": marks[:, 1].tolist(),
        "mark_times": marks[:, 2].tolist(),
        "damage_times": [to_time(time) for span in damage for time in span],
    }


def refusal(file: CaptureFile, head: Head | None, problem: str) -> Capture:
    return account_for(file, head, [Report(0, problems=[problem])])
