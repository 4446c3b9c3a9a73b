"""All settings: one frozen section for each concern."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import field_validator

from flowdrift.settings.base import Section
from flowdrift.settings.capture import IngestSettings
from flowdrift.settings.drift import DriftSettings, InferSettings
from flowdrift.settings.labels import LabelSettings
from flowdrift.settings.learning import EvolveSettings, GateSettings, TrainSettings
from flowdrift.settings.operations import (
    AlertSettings,
    MaintainSettings,
    NightlySettings,
    SparkSettings,
)


class Settings(Section):
    warehouse: str = "warehouse"
    """The folder or URL of the tables. `--warehouse` and FLOWDRIFT_WAREHOUSE come first."""
    time_zone: str | None = None
    """Where days begin, such as "Asia/Shanghai". Fixed when the warehouse is made; else UTC."""
    key_file: str | None = None
    """The key of the pseudonyms, made on first use. Unset: in ~/.local/share/flowdrift/keys."""

    ingest: IngestSettings = IngestSettings()
    label: LabelSettings = LabelSettings()
    train: TrainSettings = TrainSettings()
    infer: InferSettings = InferSettings()
    drift: DriftSettings = DriftSettings()
    evolve: EvolveSettings = EvolveSettings()
    gate: GateSettings = GateSettings()
    nightly: NightlySettings = NightlySettings()
    alerts: AlertSettings = AlertSettings()
    maintain: MaintainSettings = MaintainSettings()
    spark: SparkSettings = SparkSettings()

    @field_validator("time_zone")
    @classmethod
    def _is_a_known_zone(cls, name: str | None) -> str | None:
        try:
            return name and ZoneInfo(name).key
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError('it should be a zone name, such as "Europe/Prague"') from None
