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
    """Days with a capture fault, and the sensors at fault. Nothing should learn from those."""

    @property
    def model_drifted(self) -> bool:
        return self.model is not None and self.model.state in DRIFTED

    @property
    def severe_classes(self) -> list[str]:
        return [v.label for v in self.classes if v.label and v.state is State.SEVERE]

    @property
    def fault_today(self) -> bool:
        return self.day in self.fault_days


def open_drift(windows: Iterable[Mapping[str, Any]], model_id: str) -> OpenDrift:
    """Sum up rows of `drift_windows`. A capture fault counts whichever model found it."""
    newest: dict[str | None, OpenVerdict] = {}
    fault_days: dict[date, tuple[str, ...]] = {}
    for row in sorted(windows, key=lambda row: (row["day"], row["window_end"])):
        if row["faulty_sensors"]:
            fault_days[row["day"]] = tuple(row["faulty_sensors"])
        if row["model_id"] == model_id:
            newest[row["label"]] = OpenVerdict(
                row["label"], State(row["state"]), row["day"], row["since"], row["reason"]
            )
    model = newest.pop(None, None)
    drifted = [verdict for verdict in newest.values() if verdict.state in DRIFTED]
    drifted.sort(key=lambda verdict: (verdict.state is not State.SEVERE, verdict.label))
    return OpenDrift(model.day if model else None, model, tuple(drifted), fault_days)
