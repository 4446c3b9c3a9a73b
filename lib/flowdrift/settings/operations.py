"""Settings for Spark, the night, alerts and retention."""

from typing import Any, Literal

from pydantic import Field, PositiveInt, field_validator

from flowdrift.settings.base import Section


class SparkSettings(Section):
    master: str | None = None
    """Where Spark runs. Unset: what `spark-submit` was told, else all cores of this machine."""
    conf: dict[str, str] = Field(default={})
    """Further Spark properties, with their names in quotes."""
    log_level: Literal["OFF", "ERROR", "WARN", "INFO", "DEBUG"] = "OFF"
    """How much of Spark's own logging to show. `--verbose` raises it to WARN."""

    @field_validator("conf", mode="before")
    @classmethod
    def _values_as_spark_spells_them(cls, conf: Any) -> Any:
        if not isinstance(conf, dict):
            return conf
        flat: dict[str, str] = {}
        for key, value in conf.items():
            if isinstance(value, dict):  # TOML nests a dotted name that is not in quotes
                nested = {f"{key}.{inner}": item for inner, item in value.items()}
                flat |= cls._values_as_spark_spells_them(nested)
            else:
                flat[key] = str(value).lower() if isinstance(value, bool) else str(value)
        return flat


class NightlySettings(Section):
    lateness_hours: float = Field(default=2, ge=0, le=24 * 30)
    """How long after its midnight a day is judged, so that late captures can arrive."""
    missed_after_hours: float = Field(default=26, gt=0)
    """`status` fails when no night has finished for this long."""
    retired_sensors: tuple[str, ...] = ()
    """Sensors that are meant to deliver no more, and so are not reported as silent."""


class AlertSettings(Section):
    webhook_url_variable: str = "FLOWDRIFT_WEBHOOK_URL"
    """The environment variable with the URL that alerts are posted to. Such URLs are secrets."""
    webhook_timeout_seconds: float = Field(default=10, gt=0)
    """How long to wait for the webhook."""
    prometheus_file: str | None = None
    """A file for node_exporter's text file collector, rewritten after each night."""


class MaintainSettings(Section):
    keep_days: dict[str, PositiveInt] = Field(default={})
    """Days to keep, by table, such as `{ flows = 30 }`. A table not named here is kept whole."""
