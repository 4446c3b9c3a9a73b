"""Settings for labels."""

from flowdrift.settings.base import Section


class LabelSettings(Section):
    rules: str | None = None
    """The server-name rules, a CSV file. Unset: those last given to `label --rules`."""
    catalogue: bool | None = None
    """Label by nDPI's catalogue where no rule does. Unset: yes, unless rules ran without it."""
    cover_names: tuple[str, ...] = (
        "cloudflare-ech.com",
        "crypto.cloudflare.com",
        "cover.defo.ie",
        "public.tls-ech.dev",
    )
    """Outer names of Encrypted Client Hello. They hide the real name, so they label nothing."""
