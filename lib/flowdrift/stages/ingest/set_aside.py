"""Marks the captures whose flows were kept out of `flows` for their dates."""

from collections.abc import Iterable
from zoneinfo import ZoneInfo

from flowdrift.capture.accounts import LATE, MISDATED, READ, Capture
from flowdrift.stages.ingest.changes import Changes
from flowdrift.tables.traffic import FUTURE_FLOWS

_TOO_LATE = "its flows of {days} were not stored, because `maintain` has retired that time"
_FUTURE = (
    f"its flows of {{days}} lie in the future, and were set aside in `{FUTURE_FLOWS.name}`; "
    "correct the tap's clock, and this capture's with `editcap -t`"
)


def mark_captures(captures: Iterable[Capture], changes: Changes, time_zone: str) -> None:
    zone = ZoneInfo(time_zone)
    for capture in (capture for capture in captures if capture["packets_in_flows"]):
        first, last = (
            capture[end].astimezone(zone).date() for end in ("first_packet", "last_packet")
        )
        for flows, state, text in (
            (changes.too_late, LATE, _TOO_LATE),
            (changes.future, MISDATED, _FUTURE),
        ):
            days = sorted(
                d for sensor, d in flows if sensor == capture["sensor"] and first <= d <= last
            )
            if days:
                problem = text.format(days=f"{days[0]} to {days[-1]}" if days[1:] else days[0])
                capture["problem"] = "; ".join(filter(None, (capture["problem"], problem)))
                capture["state"] = state if capture["state"] == READ else capture["state"]
