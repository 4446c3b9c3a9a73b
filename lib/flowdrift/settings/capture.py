"""Settings for reading captures."""

from ipaddress import IPv6Network
from typing import Annotated

from pydantic import Field, IPvAnyNetwork

from flowdrift.settings.base import Section

IPV6_PREFIX_LENGTH = 64
SHORTEST_IPV6_PREFIX = 32
PRIVATE_NETWORKS = (
    *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"),
    *("192.0.0.0/29", "fc00::/7"),
)
PrefixLength = Annotated[int, Field(ge=SHORTEST_IPV6_PREFIX, le=128)]


class Source(Section):
    path: str
    """A capture file, folder or URL."""
    sensor: str = "default"
    """The tap that wrote these captures."""


class IngestSettings(Section):
    sources: tuple[Source, ...] = ()
    """Where `nightly` looks for captures."""
    subscriber_networks: tuple[IPvAnyNetwork, ...] = Field(
        default=PRIVATE_NETWORKS, validate_default=True
    )
    """Where subscribers are. Name your public ranges too: the servers they call stay readable."""
    server_networks: tuple[IPvAnyNetwork, ...] = ()
    """Networks that hold no subscriber. A server there is stored in clear, whoever calls it."""
    ipv6_prefixes: dict[IPv6Network, PrefixLength] = Field(default={})
    """How long one subscriber's prefix is, as `{ "2001:db8::/32" = 56 }`. Elsewhere it is 64."""
    subscriber_map: str | None = None
    """A file or folder of who held which address and ports when, as RADIUS and CGNAT log it."""
    idle_timeout_s: int = Field(default=120, ge=1, le=3600)
    """Silence after which a flow has ended, and further packets begin another."""
    settle_minutes: float = Field(default=10, ge=0)
    """In `nightly`, a file this recent waits for the next run if it is unfinished or growing."""
