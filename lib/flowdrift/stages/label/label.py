"""`label`: applies the name rules and the catalogue to every day that lacks them or is stale."""

from dataclasses import replace
from datetime import date

from flowdrift.errors import InputError, SettingsError
from flowdrift.files.label_files import Spellings, read_rules
from flowdrift.files.location import Location
from flowdrift.policy.labels.name_rules import NameRules
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.rule_sets import (
    complete_rules,
    known_labels,
    list_apps,
    put_in_force,
    rules_in_force,
)
from flowdrift.warehouse.staleness import Basis

STAGE = "label"


def rules_version(context: Context) -> str | None:
    rules = rules_in_force(context.warehouse)
    return rules.version if rules else None


def due_days(context: Context, days: DayRange) -> list[date]:
    version = rules_version(context)
    return _due(context, days, version) if version else []


def _basis(version: str) -> Basis:
    return Basis(tables=(FLOWS,), facts={"rules_version": version})


def _due(context: Context, days: DayRange, version: str) -> list[date]:
    present = context.flow_days(days)
    return present if days.redo else context.staleness.stale_days(STAGE, present, _basis(version))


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

    from flowdrift.stages.label.spark import replace_rule_labels

    with context.staleness.attempt(STAGE, due, _basis(version), [LABELS]) as attempt:
        by_day = replace_rule_labels(context, due)
        attempt.counts.update({day: {"labels": by_day[day]} for day in due})
    total = by_day.total()
    return Outcome(
        [f"The rules {version} labelled {counted(total, 'flow')} on {counted(len(due), 'day')}."],
        facts={"rules_version": version, "days": due, "labels": total},
    )


def _settle_rules(context: Context, rules_file: Location | None) -> NameRules | None:
    """The rules to use, stored as a new version if they differ from those in force."""
    warehouse, settings = context.warehouse, context.settings.label
    configured = settings.rules and Location.parse(settings.rules)
    if rules_file and configured and rules_file != configured:
        raise SettingsError(
            f"The setting label.rules names {configured}, so the next night would undo --rules. "
            "Edit that file, or remove the setting."
        )
    in_force = rules_in_force(warehouse)
    file = rules_file or configured
    written = read_rules(file) if file else in_force.labelling if in_force else []
    if file:
        spellings = Spellings(known_labels(warehouse))
        written = [replace(rule, label=spellings.of(rule.label or "")) for rule in written]
    rules = complete_rules(written, settings, in_force)
    if in_force is None and not written and not rules.uses_catalogue:
        return None
    if hidden := [rule.name for rule in written if rules.is_cover(rule.name)]:
        raise InputError(
            f"A rule names {min(hidden)}, a cover name of Encrypted Client Hello that stands for "
            "many sites. Remove the rule."
        )
    if in_force is None or rules.version != in_force.version:
        put_in_force(warehouse, rules)
    list_apps(warehouse, (), written if file else ())
    return rules
