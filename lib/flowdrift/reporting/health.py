"""How a warehouse stands. `status`, the alerts, the gauges and the report all tell this."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, Literal

from flowdrift.policy.drift.state import OpenDrift
from flowdrift.warehouse.damage import DamagedFile
from flowdrift.warehouse.ledger import Run
from flowdrift.warehouse.registry import ModelRecord, Promotion

NightState = Literal["never", "running", "done", "failed", "killed"]

_NAMED = 10


@dataclass(frozen=True)
class Trouble:
    """Something that no night mends by itself. Its text stays the same while it lasts."""

    event: str
    text: str
    details: Sequence[str] = ()
    level: str = "severe"


@dataclass(frozen=True, kw_only=True)
class Health:
    serving: ModelRecord | None
    weights_problem: str | None
    last_change: Promotion | None
    waiting: ModelRecord | None
    refused: ModelRecord | None
    """The newest candidate, if the gate refused it."""
    past_repair: list[str]

    running: str | None
    """The command that holds the lock."""
    last_night: Run | None
    night_state: NightState
    last_success: datetime | None
    night_missed: bool
    failed_runs: list[Run]
    """Each stage's last attempt, if it failed and was no part of a failed night."""
    stale_days: dict[str, list[date]]

    newest_day: date | None
    closed_day: date
    answered_day: date | None
    """The newest delivered day that has answers in context."""
    silent_sensors: Mapping[str, date | None]
    """The last day of each; None if it has never delivered."""
    future_days: list[date]
    damaged_captures: list[dict[str, Any]]
    """Newest first."""
    damaged_files: list[DamagedFile]

    drift: OpenDrift | None
    replaced_drift: OpenDrift | None
    """That of the model before, until the serving one has been judged."""

    @property
    def days_behind(self) -> int:
        """Finished days since the newest day that was delivered."""
        return max(0, (self.closed_day - self.newest_day).days) if self.newest_day else 0

    @property
    def all_stale_days(self) -> list[date]:
        return sorted({day for days in self.stale_days.values() for day in days})

    @property
    def is_failing(self) -> bool:
        is_broken = bool(self.weights_problem or self.damaged_files)
        return is_broken or self.night_missed or self.night_state in ("failed", "killed")

    def troubles(self) -> Iterator[Trouble]:
        if self.weights_problem:
            yield Trouble("damaged_weights", self.weights_problem)
        if files := [str(file) for file in self.damaged_files]:
            more = f" So are {len(files) - 1:,} more files." if files[1:] else ""
            yield Trouble("damaged_files", files[0] + more, files[1:])
        if self.days_behind:
            text = f"The feed has stopped: no day after {self.newest_day} has come in full."
            yield Trouble("feed_stopped", f"{text} Check that captures or exports still arrive.")
        if self.silent_sensors:
            sensors = [
                f"{sensor} ({f'since {day}' if day else 'ever'})"
                for sensor, day in self.silent_sensors.items()
            ]
            more = f" and {len(sensors) - _NAMED:,} more" if sensors[_NAMED:] else ""
            text = f"No flows from sensor {', '.join(sensors[:_NAMED])}{more}."
            advice = "Check the tap, or list it in nightly.retired_sensors."
            yield Trouble("silent_sensors", f"{text} {advice}", sensors[_NAMED:])
        if self.future_days:
            days = ", ".join(map(str, self.future_days[:_NAMED]))
            text = f"Flows dated in the future are stored, and ignored: {days}."
            yield Trouble("future_flows", f"{text} Check the sensors' clocks.", level="mild")
