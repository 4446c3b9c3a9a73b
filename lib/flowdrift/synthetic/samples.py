"""Writes a scenario as an operator would have it: a capture for each day, and name rules."""

from collections.abc import Iterable
from pathlib import Path
from random import Random

from isal import igzip

from flowdrift.files.location import Location
from flowdrift.synthetic.traffic import APPS, Connection, Scenario
from flowdrift.synthetic.wire import PCAP_HEADER, pcap_records

RULES_FILE = "name_rules.csv"


def write_capture(file: Path, connections: Iterable[Connection], seed: str) -> None:
    random = Random(seed)
    packets = sorted(packet for each in connections for packet in pcap_records(each, random))
    content = PCAP_HEADER + b"".join(record for _, record in packets)
    Location.parse(file).write_bytes(igzip.compress(content, mtime=0))


def write_samples(scenario: Scenario, folder: Path) -> list[Path]:
    """The captures, oldest first."""
    captures = [folder / "captures" / f"{day}.pcap.gz" for day in scenario.days]
    for day, file in zip(scenario.days, captures, strict=True):
        write_capture(file, scenario.connections(day), f"{scenario.seed} {day} packets")
    rules = "".join(f"*.{app}.example,{app}\n" for app in APPS)
    (folder / RULES_FILE).write_text("name,label\n" + rules)
    return captures
