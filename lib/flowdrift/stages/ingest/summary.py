"""What `flows`, `ingest` and `classify` tell the user about the captures that they read."""

from collections.abc import Sequence

from flowdrift.capture.accounts import DAMAGED, REFUSED, Capture
from flowdrift.capture.pieces import Rules
from flowdrift.errors import ExitStatus
from flowdrift.stages.ingest.changes import Changes
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.traffic import FUTURE_FLOWS, SKIP_REASONS

_PROBLEMS_SHOWN = 20
_FLOOD_PACKETS_A_FLOW = 4


def describe_captures(captures: Sequence[Capture], old_problems: Sequence[Capture] = ()) -> Outcome:
    packets = sum(capture["packets"] for capture in captures)
    skipped = {r: sum(capture[f"skipped_{r}"] for capture in captures) for r in SKIP_REASONS}
    skipped = {reason: count for reason, count in skipped.items() if count}
    read = f"Read {counted(packets, 'packet')} from {counted(len(captures), 'capture')}."
    outcome = Outcome([read if captures else "No new captures."])
    if skipped:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in skipped.items())
        outcome.lines.append(f"Packets in no flow: {reasons}.")
    overflows = sum(capture["table_overflows"] for capture in captures)
    if overflows * Rules.table_flows * _FLOOD_PACKETS_A_FLOW > packets:
        outcome.lines.append(
            f"A flood of flows filled the flow table {counted(overflows, 'time')}, "
            "which cost time but no packets."
        )

    by_id = {capture["capture_id"]: capture for capture in (*old_problems, *captures)}
    problems = [
        {name: capture[name] for name in ("path", "state", "problem")}
        for capture in by_id.values()
        if capture["problem"]
    ]
    for each in problems[:_PROBLEMS_SHOWN]:
        kept = " Its sound packets were read." if each["state"] == DAMAGED else ""
        outcome.lines.append(f"{each['path']} is {each['state']}: {each['problem']}.{kept}")
    if len(problems) > _PROBLEMS_SHOWN:
        outcome.lines.append(f"So are {len(problems) - _PROBLEMS_SHOWN:,} more; --json lists all.")
    if problems:
        outcome.exit_status = ExitStatus.DAMAGED_INPUT
    outcome.facts = {
        "captures": len(captures),
        "packets": packets,
        "skipped": skipped,
        "problems": problems,
    }
    return outcome


def describe_changes(changes: Changes) -> Outcome:
    days, future, too_late = sorted(changes.days), changes.future.total(), changes.too_late.total()
    outcome = Outcome([], facts={"days": days, "future_flows": future, "late_flows": too_late})
    outcome.facts["repeated_packets"] = changes.repeated_packets
    if changes.repeated_packets:
        repeats = counted(changes.repeated_packets, "packet")
        outcome.lines.append(f"Counted once the {repeats} that another capture holds too.")
    if future:
        outcome.lines.append(f"Set aside {counted(future, 'flow')} in `{FUTURE_FLOWS.name}`.")
    if too_late:
        outcome.lines.append(f"Left out {counted(too_late, 'flow')} of retired days.")
    for file in changes.unreadable:
        outcome.lines.append(
            f"The file {file.location} is damaged, so its open flows were not continued. Run "
            f"`flowdrift ingest` on the captures of {file.day} again."
        )
        outcome.exit_status = ExitStatus.DAMAGED_INPUT
    if days:
        outcome.lines.append(f"Days changed: {days[0]}" + (f" to {days[-1]}." if days[1:] else "."))
    return outcome


def all_refused(captures: Sequence[Capture]) -> bool:
    return all(capture["state"] == REFUSED for capture in captures)
