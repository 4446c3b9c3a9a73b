"""What needs an operator's attention, in words, the most urgent first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from flowdrift.policy.drift.state import OpenDrift, State
from flowdrift.reporting.health import Health

RECENT_DAYS = 7
_SPELLED_OUT = 5


@dataclass(frozen=True)
class Notice:
    level: str
    text: str
    details: Sequence[str] = ()


def needs_attention(health: Health, gaps: Sequence[Mapping[str, Any]]) -> list[Notice]:
    notices = [*_run_notices(health)]
    notices += (Notice(t.level, t.text, t.details) for t in health.troubles())
    recent = health.newest_day - timedelta(RECENT_DAYS - 1) if health.newest_day else date.min
    if health.newest_day is None:
        notices.append(Notice("mild", "There are no flows yet. Run flowdrift ingest or import."))
    elif health.drift is None:
        notices.append(Notice("mild", "There is no model yet. Label flows, then flowdrift train."))
    else:
        notices += _drift_notices(health.drift, recent)
        notices += _model_notices(health)
        if stale := health.all_stale_days:
            text = f"Days without a current verdict: {len(stale)}, up to {stale[-1]}."
            notices.append(Notice("mild", f"{text} Run flowdrift nightly."))
    if files := [
        f"{row['path']}: {row['problem']}"
        for row in health.damaged_captures
        if row["last_packet"] is None or row["last_packet"].date() >= recent
    ]:
        notices.append(Notice("mild", f"Damaged or refused captures: {len(files)}.", files[:100]))
    if gaps:
        gap = gaps[0]
        notices.append(
            Notice(
                "mild",
                f"Recent gaps of an hour or more: {len(gaps)}. The longest is "
                f"{gap['minutes']:,} minutes at sensor {gap['sensor']}, "
                f"from {gap['gap_start']:%Y-%m-%d %H:%M} UTC.",
            )
        )
    return sorted(notices, key=lambda notice: notice.level != "severe")


def _run_notices(health: Health) -> Iterator[Notice]:
    night = [health.last_night] if health.last_night and health.night_state == "failed" else []
    for run in (*night, *health.failed_runs):
        yield Notice("severe", f"{run.stage} failed on {run.started_at:%Y-%m-%d}: {run.message}")
    if health.night_state == "killed":
        yield Notice("severe", "The last night was killed. Run flowdrift nightly.")
    if health.night_missed:
        since = f" since {health.last_success:%Y-%m-%d}" if health.last_success else ""
        yield Notice("severe", f"No night has finished{since}. Check the scheduler.")


def _drift_notices(drift: OpenDrift, recent: date) -> Iterator[Notice]:
    if faults := {day: names for day, names in drift.fault_days.items() if day >= recent}:
        sensors = sorted({name for names in faults.values() for name in names})
        yield Notice(
            "severe",
            f"Capture fault at {', '.join(sensors)} on {', '.join(map(str, faults))}. Check the "
            "tap: nothing is learned from its flows of those days.",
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


def _model_notices(health: Health) -> Iterator[Notice]:
    if model := health.refused:
        text = f"The gate refused the newest candidate, {model.model_id}."
        yield Notice("mild", f"{text} {model.reason}")
    if model := health.waiting:
        name = model.model_id
        yield Notice("mild", f"Candidate {name} waits for a person. Run flowdrift promote {name}.")
    if (change := health.last_change) and change.kind == "unverified":
        text = f"Model {change.model_id} was promoted with no fresh labels to verify it."
        yield Notice("mild", text)
    if classes := health.past_repair:
        text = f"Classes that need fresh labels: {len(classes)}. Run flowdrift label --queue N."
        yield Notice("severe", text, classes)
