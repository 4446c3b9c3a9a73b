"""The states of a verdict, and what stored verdicts say is open now."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from typing import Any


class State(StrEnum):
    STABLE = "stable"
    MILD = "mild"
    SEVERE = "severe"
    TOO_FEW_FLOWS = "too_few_flows"
    CAPTURE_FAULT = "capture_fault"


DRIFTED = (State.MILD, State.SEVERE)


@dataclass(frozen=True)
class OpenVerdict:
    label: str | None
    state: State
    day: date
    since: date | None
    reason: str


@dataclass(frozen=True)
class OpenDrift:
    day: date | None
    """The newest day judged for the model; None if none was."""
    model: OpenVerdict | None
    """The whole model's verdict on that day."""
    classes: tuple[OpenVerdict, ...]
    """The classes whose newest verdict is drift, severe ones first."""
    fault_days: Mapping[date, tuple[str, ...]]
    """Each day with a capture fault, and the sensors whose flows of that day teach nothing."""

    @property
    def model_drifted(self) -> bool:
        return self.model is not None and self.model.state in DRIFTED

    @property
    def severe_classes(self) -> list[str]:
        return [v.label for v in self.classes if v.label and v.state is State.SEVERE]

    @property
    def fault_today(self) -> bool:
        return self.day in self.fault_days


def open_drift(
    windows: Iterable[Mapping[str, Any]], faults: Iterable[Mapping[str, Any]]
) -> OpenDrift:
    """Sum up one model's rows of `drift_windows`, and any model's rows that have a fault."""
    fault_days: dict[date, tuple[str, ...]] = {}
    for row in sorted(faults, key=lambda row: row["day"]):
        if sensors := {*row["faulty_sensors"], *fault_days.get(row["day"], ())}:
            fault_days[row["day"]] = tuple(sorted(sensors))
    newest = {
        row["label"]: OpenVerdict(
            row["label"], State(row["state"]), row["day"], row["since"], row["reason"]
        )
        for row in sorted(windows, key=lambda row: (row["day"], row["window_end"]))
    }
    model = newest.pop(None, None)
    drifted = [verdict for verdict in newest.values() if verdict.state in DRIFTED]
    drifted.sort(key=lambda verdict: (verdict.state is not State.SEVERE, verdict.label))
    return OpenDrift(model.day if model else None, model, tuple(drifted), fault_days)
