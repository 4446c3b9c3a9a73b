"""Settings for scoring and drift verdicts."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from flowdrift.settings.base import Section
from flowdrift.tables.drift import CONFIDENCE_EDGES

Proportion = Annotated[float, Field(gt=0, le=1)]


class InferSettings(Section):
    slice_minutes: Literal[1, 5, 10, 15, 30, 60] = 60
    """Length of a time slice in `confidence_counts`. The paper's windows open and close on one."""
    neighbour_seconds: int = Field(default=300, ge=1)
    """A client's flows are neighbours if they begin in the same period of this length."""
    neighbour_flows: int = Field(default=100_000, ge=1000)
    """On a day with more flows than this, neighbours are compared in a sample of this size."""


class Band(Section):
    below: float
    """A flow whose confidence is under this earns the points. An edge of a confidence bucket."""
    points: float = Field(default=1, gt=0)
    """Added to those of every other band that the flow falls under."""

    @field_validator("below")
    @classmethod
    def _is_a_bucket_edge(cls, below: float) -> float:
        if below not in CONFIDENCE_EDGES[1:]:
            raise ValueError(
                "use a multiple of 0.05, a multiple of 0.01 from 0.9 to 0.99, or 0.997"
            )
        return below


class Levels(Section):
    mild: float = Field(gt=0)
    """A class whose score reaches this has drifted."""
    severe: float = Field(gt=0)
    """A class whose score reaches this has drifted severely."""

    @model_validator(mode="after")
    def _are_in_order(self) -> Self:
        if self.severe < self.mild:
            raise ValueError("severe must not be under mild")
        return self


class PaperRuleSettings(Section):
    window_hours: int = Field(default=24, ge=1)
    """How long a class's window stays open after its first low-confidence flow."""
    levels: Levels = Levels(mild=500, severe=1500)
    """Total points in one window. The paper names none: they depend on your traffic's volume."""
    class_levels: dict[str, Levels] = Field(default={})
    """Other levels for the classes named here."""


class DriftSettings(Section):
    rule: Literal["calibrated", "paper"] = "calibrated"
    """calibrated compares rates with each class's reference; paper compares totals with levels."""
    bands: tuple[Band, ...] = Field(
        default=(Band(below=0.997), Band(below=0.95), Band(below=0.7)),
        min_length=1,
    )
    """The confidence thresholds under which a flow earns points, for both rules."""
    false_alarm_rate: float = Field(default=0.02, gt=0, lt=0.5)
    """At most this share of class windows should alarm when nothing has drifted."""
    levels: Levels = Levels(mild=0.05, severe=0.1)
    """How far a rate of doubt must be above its reference; 0.1 is about ten points of recall."""
    class_levels: dict[str, Levels] = Field(default={})
    """Other levels for the classes named here."""
    min_flows: int = Field(default=30, ge=1)
    """A class with fewer flows, or with under four clients, is not judged."""
    max_window_days: int = Field(default=7, ge=1)
    """A window is one day, and reaches back up to this many for a class with too few flows."""
    reference_days: int = Field(default=7, ge=1)
    """A model's reference is its held-out clients on the last so many days that it learned from,
    and all clients on the stable ones of the next so many days."""
    model_mild_share: Proportion = 0.25
    """The whole model has drifted when this share of the judged classes has, and two at least."""
    model_severe_share: Proportion = 0.5
    """It has drifted severely when this share has."""
    paper: PaperRuleSettings = PaperRuleSettings()
    """Used when `rule` is paper."""
