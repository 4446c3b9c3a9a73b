"""Turns the reports on a file's pieces into its row of `captures`."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from flowdrift.capture.files import CaptureFile, to_time
from flowdrift.capture.heads import Head, digest_text
from flowdrift.capture.pieces import Report, wrapped
from flowdrift.tables.traffic import SKIP_REASONS

Capture = dict[str, Any]

READ, EMPTY, DAMAGED, REFUSED = "read", "empty", "damaged", "refused"
_OUTCOME_COLUMNS = {"in_flows": "packets_in_flows"} | {r: f"skipped_{r}" for r in SKIP_REASONS}
# Unlike other skipped packets, these may well have been traffic.
_LOSSES = {
    "unsupported_link": "are of a link type that carries no IP, or that flowdrift does not know",
    "no_time": "have no usable time stamp",
}


def pieces_fit(reports: Sequence[Report]) -> bool:
    """Whether each piece began just where the one before it ended, which proves every guess."""
    return all(
        earlier.ends is not None and earlier.ends == later.begins and not later.is_unreadable
        for earlier, later in pairwise(reports)
    )


def unreadable_id(sensor: str, path: str) -> str:
    """Not the id of the file's content, so that the next run tries the file again."""
    return digest_text(sensor.encode(), path.encode())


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
    state = READ if packets else EMPTY
    if problems:
        state = DAMAGED if outcomes["in_flows"] else REFUSED
    firsts = [report.first_us for report in reports if report.first_us is not None]
    lasts = [report.last_us for report in reports if report.last_us is not None]
    is_unreadable = any(report.is_unreadable for report in reports)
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
    }


def refusal(file: CaptureFile, head: Head | None, problem: str) -> Capture:
    return account_for(file, head, [Report(0, problems=[problem])])
