"""`label`: applies the server-name rules to every day that lacks them or is stale."""

from dataclasses import replace
from datetime import date

import pyarrow.compute as pc

from flowdrift.errors import InputError, SettingsError
from flowdrift.files.label_files import Spellings, read_rules
from flowdrift.files.location import Location
from flowdrift.policy.labels.name_rules import NameRules, Rule
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.rule_sets import known_labels, put_in_force, rules_in_force
from flowdrift.warehouse.store import on_days

STAGE = "label"


def rules_version(context: Context) -> str | None:
    rules = rules_in_force(context.warehouse)
    return rules.version if rules else None


def cover_rules(context: Context) -> list[Rule]:
    return [Rule(name.lower(), "cover", None) for name in context.settings.label.cover_names]


def due_days(context: Context, days: DayRange) -> list[date]:
    version = rules_version(context)
    return list(_due(context, days, version)) if version else []


def _due(context: Context, days: DayRange, version: str) -> dict[date, str]:
    ledger = context.ledger
    inputs = {day: f"{ledger.revision(day, FLOWS)} {version}" for day in context.flow_days(days)}
    return {
        d: text for d, text in inputs.items() if days.redo or not ledger.is_current(STAGE, d, text)
    }


def run(context: Context, days: DayRange, rules_file: Location | None = None) -> Outcome:
    context.flow_days(days)  # an empty day is refused before any rule is stored
    rules = _settle_rules(context, rules_file)
    if rules is None:
        advice = "Give some with --rules FILE; `flowdrift label --suggest FILE` drafts them."
        return Outcome([f"There are no name rules. {advice}"], idle=True)
    version = rules.version
    due = _due(context, days, version)
    if not due:
        return Outcome([f"Every day is labelled by the rules {version}."], idle=True)

    from flowdrift.transforms.labels import as_labels, with_rule_label

    named = with_rule_label(context.frames.read(FLOWS, due), rules)
    with context.ledger.attempt(STAGE, due, [LABELS]) as attempt:
        labels = as_labels(named, source="rule", rules_version=version)
        context.frames.replace(LABELS, labels, f"{on_days(due)} AND source = 'rule'")
        written = context.warehouse.dataset(LABELS, due).filter(pc.field("source") == "rule")
        for day in due:
            attempt.counts[day]["labels"] = written.count_rows(pc.field("day") == day)
    total = sum(counts["labels"] for counts in attempt.counts.values())
    return Outcome(
        [f"The rules {version} labelled {counted(total, 'flow')} on {counted(len(due), 'day')}."],
        facts={"rules_version": version, "days": list(due), "labels": total},
    )


def _settle_rules(context: Context, rules_file: Location | None) -> NameRules | None:
    """The rules to use, stored as a new version if they differ from those in force."""
    configured = context.settings.label.rules and Location.parse(context.settings.label.rules)
    if rules_file and configured and rules_file != configured:
        raise SettingsError(
            f"The setting label.rules names {configured}, so the next night would undo --rules. "
            "Edit that file, or remove the setting."
        )
    in_force = rules_in_force(context.warehouse)
    if file := rules_file or configured:
        written = read_rules(file)
    elif in_force:
        written = in_force.labelling
    else:
        return None
    if not written and in_force is None:
        return None
    covers = cover_rules(context)
    if hidden := {rule.name for rule in written} & {cover.name for cover in covers}:
        raise InputError(
            f"A rule names {min(hidden)}, a cover name of Encrypted Client Hello that stands for "
            "many sites. Remove the rule."
        )
    if in_force and NameRules([*written, *covers]).version == in_force.version:
        return in_force
    spellings = Spellings(known_labels(context.warehouse))
    rules = NameRules([*(replace(r, label=spellings.of(r.label or "")) for r in written), *covers])
    if in_force is None or rules.version != in_force.version:
        put_in_force(context.warehouse, rules)
    return rules
