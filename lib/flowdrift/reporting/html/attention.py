"""What needs an operator's attention, in words, the most urgent first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from flowdrift.policy.drift.state import OpenDrift, State
from flowdrift.reporting.html.data import RECENT_DAYS, QueryRow, ReportData
from flowdrift.warehouse.registry import Registry

_SPELLED_OUT = 5


@dataclass(frozen=True)
class Notice:
    level: str
    text: str
    details: Sequence[str] = ()


def needs_attention(
    data: ReportData,
    registry: Registry,
    drift: OpenDrift | None,
    failed_runs: Sequence[QueryRow],
    unjudged: Sequence[date],
) -> list[Notice]:
    notices = [
        Notice("severe", f"{run['stage']} failed on {run['started_at']:%Y-%m-%d}: {run['message']}")
        for run in failed_runs
    ]
    if not data.days:
        notices.append(Notice("mild", "There are no flows yet. Run flowdrift ingest or import."))
    elif drift is None:
        notices.append(Notice("mild", "There is no model yet. Label flows, then flowdrift train."))
    else:
        notices += _drift_notices(drift, data.days[-RECENT_DAYS:])
        notices += _model_notices(data, registry)
        if unjudged:
            text = f"Days without a current verdict: {len(unjudged)}, up to {max(unjudged)}."
            notices.append(Notice("mild", f"{text} Run flowdrift nightly."))
    if data.bad_captures:
        files = [f"{row['path']}: {row['problem']}" for row in data.bad_captures]
        notices.append(Notice("mild", f"Damaged or refused captures: {len(files)}.", files[:100]))
    if data.gaps:
        gap = data.gaps[0]
        notices.append(
            Notice(
                "mild",
                f"Recent gaps of an hour or more: {len(data.gaps)}. The longest is "
                f"{gap['minutes']:,} minutes at sensor {gap['sensor']}, "
                f"from {gap['gap_start']:%Y-%m-%d %H:%M} UTC.",
            )
        )
    return sorted(notices, key=lambda notice: notice.level != "severe")


def _drift_notices(drift: OpenDrift, recent: Sequence[date]) -> Iterator[Notice]:
    if faults := {day: names for day, names in drift.fault_days.items() if day in recent}:
        sensors = sorted({name for names in faults.values() for name in names})
        yield Notice(
            "severe",
            f"Capture fault at {', '.join(sensors)} on {', '.join(map(str, faults))}. Check the "
            "tap: nothing is learned from those days.",
        )
    if drift.model and drift.model_drifted:
        yield Notice(str(drift.model.state), drift.model.reason)
    severe = [verdict.reason for verdict in drift.classes if verdict.state is State.SEVERE]
    mild = [verdict.reason for verdict in drift.classes if verdict.state is State.MILD]
    yield from (Notice("severe", reason) for reason in severe[:_SPELLED_OUT])
    if rest := severe[_SPELLED_OUT:]:
        yield Notice("severe", f"More classes that have drifted severely: {len(rest)}.", rest)
    if len(mild) > 2:
        yield Notice("mild", f"Classes that have drifted mildly: {len(mild)}.", mild)
    else:
        yield from (Notice("mild", reason) for reason in mild)


def _model_notices(data: ReportData, registry: Registry) -> Iterator[Notice]:
    newest = max(registry.models.values(), key=lambda model: model.number)
    standing, name = registry.standing(newest), newest.model_id
    if standing == "refused":
        yield Notice("mild", f"The gate refused the newest candidate, {name}. {newest.reason}")
    elif standing == "waiting":
        yield Notice("mild", f"Candidate {name} waits for a person. Run flowdrift promote {name}.")
    elif standing == "serving" and newest.verdict == "unverified":
        yield Notice("mild", f"Model {name} was promoted with no fresh labels to verify it.")
    if past_repair := [row["label"] for row in data.gate if row["needs_labels"] and row["label"]]:
        text = f"Classes that need fresh labels: {len(past_repair)}. Run flowdrift label --queue N."
        yield Notice("severe", text, past_repair)
