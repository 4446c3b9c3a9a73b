"""Settings for reading captures."""

from pydantic import Field, IPvAnyNetwork

from flowdrift.settings.base import Section


class Source(Section):
    path: str
    """A capture file, folder or URL."""
    sensor: str = "default"
    """The tap that wrote these captures."""


class IngestSettings(Section):
    sources: tuple[Source, ...] = ()
    """Where `nightly` looks for captures."""
    subscriber_networks: tuple[IPvAnyNetwork, ...] = Field(
        default=("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"),
        validate_default=True,
    )
    """Addresses in these networks are subscribers, and are stored only as pseudonyms."""
    idle_timeout_s: int = Field(default=120, ge=1, le=3600)
    """Silence after which a flow has ended, and further packets begin another."""
    settle_minutes: float = Field(default=10, ge=0)
    """In `nightly`, a file this recent waits for the next run if it is unfinished or growing."""
