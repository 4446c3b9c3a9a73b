"""The name rules and class names that a warehouse knows."""

from dataclasses import asdict

import pyarrow.compute as pc

from flowdrift.policy.labels.name_rules import NameRules, Rule
from flowdrift.tables.labels import LABELS, NAME_RULES
from flowdrift.warehouse.store import Warehouse


def _newest_number(warehouse: Warehouse) -> int:
    return pc.max(warehouse.read(NAME_RULES, ["number"])["number"]).as_py() or 0


def rules_in_force(warehouse: Warehouse) -> NameRules | None:
    is_newest = pc.field("number") == _newest_number(warehouse)
    rows = warehouse.read(NAME_RULES, ["name", "match", "label"], where=is_newest).to_pylist()
    return NameRules(Rule(**row) for row in rows) if rows else None


def put_in_force(warehouse: Warehouse, rules: NameRules) -> None:
    shared = {"number": _newest_number(warehouse) + 1, "rules_version": rules.version}
    warehouse.append(NAME_RULES, (shared | asdict(rule) for rule in rules.rules))


def known_labels(warehouse: Warehouse) -> list[str]:
    labels = set(warehouse.read(NAME_RULES, ["label"])["label"].drop_null().unique().to_pylist())
    given = warehouse.dataset(LABELS).to_batches(["label"], filter=pc.field("source") != "rule")
    for batch in given:
        labels.update(batch["label"].unique().to_pylist())
    return sorted(labels)
