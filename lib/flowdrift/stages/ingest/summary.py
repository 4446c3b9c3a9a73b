"""What `flows`, `ingest` and `classify` tell the user about the captures that they read."""

from collections.abc import Sequence

from flowdrift.capture.accounts import DAMAGED, REFUSED, Capture
from flowdrift.capture.pieces import Rules
from flowdrift.errors import ExitStatus
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.traffic import SKIP_REASONS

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


def all_refused(captures: Sequence[Capture]) -> bool:
    return all(capture["state"] == REFUSED for capture in captures)
