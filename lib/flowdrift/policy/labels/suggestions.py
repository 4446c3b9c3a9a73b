"""First rules for an operator who has only an archive, from busy names and nDPI's guesses."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from publicsuffixlist import PublicSuffixList

from flowdrift.policy.labels.name_rules import Rule

_AGREEMENT = 0.9
# nDPI names these for a host's address or for any customer of a platform, not for an app.
_NOT_APPS = frozenset(
    [
        "akamai",
        "amazonaws",
        "aws_cloudfront",
        "aws_ec2",
        "aws_s3",
        "alicloud",
        "azure",
        "cachefly",
        "cloudflare",
        "edgecast",
        "fastly",
        "googlecloud",
        "huaweicloud",
        "unknown",
    ]
)


@dataclass(frozen=True)
class NameCount:
    server_name: str
    dpi_protocol: str | None
    flows: int

    @property
    def dpi_app(self) -> str | None:
        """`TLS.YouTube` is youtube; plain `TLS` names no app."""
        app = (self.dpi_protocol or "").partition(".")[2].lower()
        return app if app and app not in _NOT_APPS else None


@dataclass(frozen=True)
class Suggestion:
    rule: Rule
    flows: int
    basis: str


def suggest_rules(counts: Iterable[NameCount], *, min_flows: int) -> list[Suggestion]:
    """One rule for a domain that is one app's, else one for each name that nDPI knows."""
    suffixes = PublicSuffixList()
    by_domain: dict[str, list[NameCount]] = defaultdict(list)
    for count in counts:
        is_address = count.server_name.rpartition(".")[2].isdigit()
        if not is_address and (domain := suffixes.privatesuffix(count.server_name)):
            by_domain[domain].append(count)

    suggestions = []
    for domain, names in by_domain.items():
        flows = sum(name.flows for name in names)
        agreed, app = _agreed_app(names)
        if agreed:
            rule = Rule(domain, "suffix", app or domain.partition(".")[0])
            suggestions.append(Suggestion(rule, flows, "nDPI" if app else "the domain's name"))
            continue
        by_name: dict[str, list[NameCount]] = defaultdict(list)
        for count in names:
            by_name[count.server_name].append(count)
        for name, own in by_name.items():
            agreed, app = _agreed_app(own)
            if agreed and app:
                flows = sum(count.flows for count in own)
                suggestions.append(Suggestion(Rule(name, "exact", app), flows, "nDPI"))
    busy = [suggestion for suggestion in suggestions if suggestion.flows >= min_flows]
    return sorted(busy, key=lambda suggestion: (-suggestion.flows, suggestion.rule.name))


def _agreed_app(counts: list[NameCount]) -> tuple[bool, str | None]:
    apps: Counter[str | None] = Counter()
    for count in counts:
        apps[count.dpi_app] += count.flows
    app, flows = apps.most_common(1)[0]
    return flows >= _AGREEMENT * apps.total(), app
