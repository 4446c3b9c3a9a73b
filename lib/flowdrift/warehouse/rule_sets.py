"""The name rules, class names and categories that a warehouse knows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

import pyarrow.compute as pc

from flowdrift.capture import ndpi_lists
from flowdrift.files.label_files import as_on_the_wire
from flowdrift.policy.labels.catalogue import Catalogue
from flowdrift.policy.labels.labeller import Labeller
from flowdrift.policy.labels.name_rules import NameRules, Rule
from flowdrift.settings.labels import LabelSettings
from flowdrift.tables.labels import APP_CATEGORIES, LABELS, NAME_RULES, NO_CATEGORY
from flowdrift.warehouse.store import Warehouse


@cache
def catalogue() -> Catalogue:
    return Catalogue(ndpi_lists)


def _newest_number(warehouse: Warehouse) -> int:
    return pc.max(warehouse.read(NAME_RULES, ["number"])["number"]).as_py() or 0


def rules_in_force(warehouse: Warehouse) -> NameRules | None:
    is_newest = pc.field("number") == _newest_number(warehouse)
    rows = warehouse.read(NAME_RULES, ["name", "match", "label"], where=is_newest).to_pylist()
    return NameRules(Rule(**row) for row in rows) if rows else None


def put_in_force(warehouse: Warehouse, rules: NameRules) -> None:
    shared = {"number": _newest_number(warehouse) + 1, "rules_version": rules.version}
    warehouse.append(NAME_RULES, (shared | vars(rule) for rule in rules.rules))


def complete_rules(
    written: Iterable[Rule], settings: LabelSettings, in_force: NameRules | None
) -> NameRules:
    """With the cover names, and the catalogue unless it would add classes to rules that ran."""
    covers = (Rule(as_on_the_wire(name), "cover", None) for name in settings.cover_names)
    is_usual = in_force is None or in_force.uses_catalogue
    if is_usual if settings.catalogue is None else settings.catalogue:
        return NameRules([*written, *covers, Rule(catalogue().version, "catalogue", None)])
    return NameRules([*written, *covers])


def labeller(warehouse: Warehouse, settings: LabelSettings) -> Labeller:
    """By the rules in force; before any are, by the catalogue alone."""
    in_force = rules_in_force(warehouse)
    rules = complete_rules(in_force.labelling if in_force else (), settings, in_force)
    if not rules.uses_catalogue:
        return Labeller(rules)
    return Labeller(rules, catalogue(), known_labels(warehouse))


def known_labels(warehouse: Warehouse) -> list[str]:
    labels = set(warehouse.read(NAME_RULES, ["label"])["label"].drop_null().unique().to_pylist())
    if listed := categories(warehouse):
        return sorted(labels.union(listed))
    given = warehouse.dataset(LABELS).to_batches(["label"], filter=pc.field("source") != "rule")
    for batch in given:  # release 0.2.0 kept no list
        labels.update(batch["label"].unique().to_pylist())
    return sorted(labels)


def list_apps(warehouse: Warehouse, apps: Iterable[str], written: Sequence[Rule] = ()) -> None:
    """Give new apps a category. Rules that were read from a file settle those of theirs anew."""
    stored = categories(warehouse)
    by_name: dict[str | None, Counter[str]] = defaultdict(Counter)
    for rule in written:
        if app := catalogue().app_of_name(rule.name):
            by_name[rule.label][catalogue().categories[app]] += 1
    given = {rule.label: rule.category for rule in written}

    def category_of(app: str) -> str:
        if app in stored and app not in given:
            return stored[app]
        usual = max(by_name[app], key=by_name[app].__getitem__, default=NO_CATEGORY)
        return given.get(app) or catalogue().categories.get(app.casefold(), usual)

    listed = {app: category_of(app) for app in {*apps, *known_labels(warehouse)}}
    if listed != stored:
        rows = ({"app": app, "category": category} for app, category in sorted(listed.items()))
        warehouse.replace(APP_CATEGORIES, rows)


def categories(warehouse: Warehouse) -> dict[str, str]:
    return {row["app"]: row["category"] for row in warehouse.read(APP_CATEGORIES).to_pylist()}
