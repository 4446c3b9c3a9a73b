"""Settings for reading captures."""

from pydantic import IPvAnyNetwork, Field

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
