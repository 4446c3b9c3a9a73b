"""Rules for the names that nothing labels: one for each domain, grouped into apps by their use."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from publicsuffixlist import PublicSuffixList

from flowdrift.policy.labels.catalogue import ALWAYS_RUNNING, Catalogue
from flowdrift.policy.labels.name_rules import Rule
from flowdrift.policy.labels.shared_domains import HOSTING

_FEWEST_VISITS = 2
_LEAST_CERTAINTY = 0.6


@dataclass(frozen=True)
class NameCount:
    name: str
    is_labelled: bool
    flows: int
    bytes: int


@dataclass(frozen=True)
class Suggestion:
    rule: Rule
    flows: int
    bytes: int
    basis: str

    @property
    def is_guess(self) -> bool:
        return self.basis != "nDPI"


@dataclass(frozen=True)
class Visits:
    """A visit is one client's flows in a short time. An item is an app, or a rule's pattern."""

    total: int
    together: Mapping[tuple[str, str], int]
    """Visits that have both items; with the same item twice, all of its visits."""

    def of(self, item: str) -> int:
        return self.together.get((item, item), 0)

    def certainty(self, item: str, other: str) -> float:
        """The certainty factor of `item` => `other`: 0 at chance, 1 if it never comes without."""
        both, usual = self.together.get((item, other), 0), self.of(other) / max(self.total, 1)
        if both < _FEWEST_VISITS or usual == 1:
            return 0
        return (both / self.of(item) - usual) / (1 - usual)


def draft_rules(counts: Iterable[NameCount], catalogue: Catalogue) -> list[Suggestion]:
    """Those with the most bytes come first."""
    suffixes = PublicSuffixList()
    by_domain: dict[str, list[NameCount]] = defaultdict(list)
    for count in counts:
        is_address = count.name.rpartition(".")[2].isdigit()
        if not is_address and (domain := suffixes.privatesuffix(count.name)):
            by_domain[domain].append(count)
    drafts = (d for domain, names in by_domain.items() for d in _drafts(domain, names, catalogue))
    return sorted(drafts, key=lambda draft: (-draft.bytes, draft.rule.name))


def _drafts(domain: str, names: list[NameCount], catalogue: Catalogue) -> Iterator[Suggestion]:
    """A domain gets one rule, unless that would take names from another app."""
    apps = {count.name: catalogue.app_of_name(count.name) for count in names}
    free = [count for count in names if not count.is_labelled]
    if domain in HOSTING or len(set(apps.values())) > 1:
        parts = [(Rule(count.name, "exact", None), [count]) for count in free]
    else:
        parts = [(Rule(domain, "suffix", None), free)] if free else []
    for rule, own in parts:
        app = apps[own[0].name]
        guess = (rule.name if domain in HOSTING else domain).partition(".")[0]
        yield Suggestion(
            replace(rule, label=app or guess),
            sum(count.flows for count in own),
            sum(count.bytes for count in own),
            "nDPI" if app else "the domain's name",
        )


def group_into_apps(
    drafts: list[Suggestion], apps: Iterable[str], visits: Visits
) -> list[Suggestion]:
    """A domain that is seldom used without an app, or without a busier domain, takes its label."""
    label_of = {app: app for app in apps if app.casefold() not in ALWAYS_RUNNING}
    grouped = {draft.rule: draft for draft in drafts}
    guesses = (draft for draft in drafts if draft.is_guess)
    for draft in sorted(guesses, key=lambda draft: -visits.of(str(draft.rule))):
        item = str(draft.rule)
        # Of two that always come with it, the rarer says more.
        leader = max(
            (other for other in label_of if visits.of(other) >= visits.of(item)),
            key=lambda other: (visits.certainty(item, other), -visits.of(other)),
            default=None,
        )
        if leader and visits.certainty(item, leader) >= _LEAST_CERTAINTY:
            share = visits.together[item, leader] / visits.of(item)
            grouped[draft.rule] = replace(
                draft,
                rule=replace(draft.rule, label=label_of[leader]),
                basis=f"used with {leader} in {share:.0%} of its visits",
            )
        label_of[item] = grouped[draft.rule].rule.label or item
    return list(grouped.values())
