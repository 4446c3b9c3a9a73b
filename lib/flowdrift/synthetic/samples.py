"""Writes a scenario as an operator would have it: a capture for each day, and name rules."""

from collections.abc import Iterable
from datetime import UTC, datetime, time, timedelta
from pathlib import Path
from random import Random

from isal import igzip

from flowdrift.files.location import Location
from flowdrift.synthetic.traffic import APPS, Connection, Scenario
from flowdrift.synthetic.wire import PCAP_HEADER, pcap_records

RULES_FILE = "name_rules.csv"


def _packets(connections: Iterable[Connection], seed: str) -> list[tuple[int, bytes]]:
    random = Random(seed)
    return sorted(packet for each in connections for packet in pcap_records(each, random))


def _write(file: Path, packets: Iterable[tuple[int, bytes]]) -> None:
    content = PCAP_HEADER + b"".join(record for _, record in packets)
    Location.parse(file).write_bytes(igzip.compress(content, mtime=0))


def write_capture(file: Path, connections: Iterable[Connection], seed: str) -> None:
    _write(file, _packets(connections, seed))


def write_samples(scenario: Scenario, folder: Path) -> list[Path]:
    """The captures, oldest first. Each ends at midnight, also within a connection."""
    captures = [folder / "captures" / f"{day}.pcap.gz" for day in scenario.days]
    packets: list[tuple[int, bytes]] = []
    for day, file in zip(scenario.days, captures, strict=True):
        packets += _packets(scenario.connections(day), f"{scenario.seed} {day} packets")
        midnight = datetime.combine(day + timedelta(1), time(), UTC).timestamp() * 10**6
        _write(file, (packet for packet in packets if packet[0] < midnight))
        packets = [packet for packet in packets if packet[0] >= midnight]
    rules = "".join(f"*.{app}.example,{app}\n" for app in APPS)
    (folder / RULES_FILE).write_text("name,label\n" + rules)
    return captures
