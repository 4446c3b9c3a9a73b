"""`label --suggest`: the busiest names that nothing labels, and a rule file drafted from them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from flowdrift.errors import MissingInputError, SettingsError
from flowdrift.files.csv_output import write_csv
from flowdrift.files.label_files import as_on_the_wire
from flowdrift.policy.labels.labeller import Labeller
from flowdrift.policy.labels.name_rules import NameRules, Rule
from flowdrift.policy.labels.suggestions import (
    NameCount,
    Suggestion,
    Visits,
    draft_rules,
    group_into_apps,
)
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.classification import UNKNOWN
from flowdrift.tables.labels import NO_CATEGORY, SHARED_SERVICES
from flowdrift.tables.traffic import FLOWS
from flowdrift.transforms.labels import with_rule_label
from flowdrift.transforms.names import busiest_names, named_flows, visits_together
from flowdrift.warehouse import rule_sets

_RECENT_DAYS = 7
_NAMES_CONSIDERED = 50_000
_NAMES_SHOWN = 15
_MOST_SUGGESTIONS = 200
_MIN_FLOWS = 3
_SHEET = pa.schema(
    dict.fromkeys(("name", "label", "category"), pa.string())
    | {"bytes": pa.int64(), "flows": pa.int64(), "basis": pa.string()}
)


def run(context: Context, days: DayRange, out: Path) -> Outcome:
    if out.exists():
        raise SettingsError(f"{out} exists, and may hold your own rules. Name a new file.")
    chosen = context.flow_days(days)[0 if days.redo else -_RECENT_DAYS :]
    labeller = rule_sets.labeller(context.warehouse, context.settings.label)
    named = named_flows(context.frames.read(FLOWS, chosen), labeller)
    counts = [NameCount(*row) for row in busiest_names(named, _NAMES_CONSIDERED).collect()]
    counts = [count for count in counts if as_on_the_wire(count.name) == count.name]
    unlabelled = [count for count in counts if not count.is_labelled]
    if not unlabelled:
        raise MissingInputError(
            "No flow shows a server name that lacks a label, so there is nothing to suggest. "
            "`flowdrift label --queue 200` lists single flows to label."
        )

    drafts = draft_rules(counts, rule_sets.catalogue())
    drafts = [draft for draft in drafts if draft.flows >= _MIN_FLOWS][:_MOST_SUGGESTIONS]
    categories = rule_sets.categories(context.warehouse)
    suggestions = _grouped(drafts, named, categories)
    rows = _rows(labeller.rules, suggestions, categories)
    write_csv(_SHEET, [pa.RecordBatch.from_pylist(rows, _SHEET)], out)

    apps = counted(len({suggestion.rule.label for suggestion in suggestions}), "app")
    share = sum(s.bytes for s in suggestions) / max(sum(count.bytes for count in unlabelled), 1)
    return Outcome(
        [
            f"Wrote {counted(len(suggestions), 'suggested rule')} for {apps} to {out}. They cover "
            f"{share:.0%} of the bytes that have a name and no label.",
            f"They are guesses. Correct them, then run `flowdrift label --rules {out}`.",
        ],
        tables={
            "busiest_unmatched_names": [
                {"server_name": count.name, "flows": count.flows, "bytes": count.bytes}
                for count in unlabelled[:_NAMES_SHOWN]
            ]
        },
    )


def _grouped(
    drafts: list[Suggestion], named: DataFrame, categories: Mapping[str, str]
) -> list[Suggestion]:
    patterns = {str(draft.rule): draft for draft in drafts if draft.is_guess}
    items = NameRules(
        replace(draft.rule, label=str(draft.rule)) if draft.is_guess else draft.rule
        for draft in drafts
    )
    drafted = with_rule_label(named.withColumnRenamed("label", "app"), Labeller(items))
    pairs = visits_together(drafted.withColumn("item", F.coalesce("app", "label")))
    wanted = pairs.where(F.col("item").isin([*patterns]) | (F.col("item") == F.col("other")))
    together = {(item, other): visits for item, other, visits in wanted.collect()}
    no_evidence = {app for app, category in categories.items() if category == SHARED_SERVICES}
    apps = {item for item, _ in together} - {*patterns, *no_evidence, SHARED_SERVICES, UNKNOWN, ""}
    return group_into_apps(drafts, sorted(apps), Visits(together.get(("", ""), 0), together))


def _rows(
    in_force: NameRules, suggestions: list[Suggestion], categories: Mapping[str, str]
) -> list[dict[str, object]]:
    """The rules in force, and then each app's drafts together, the apps with most bytes first."""
    app_bytes: Counter[str | None] = Counter()
    for suggestion in suggestions:
        app_bytes[suggestion.rule.label] += suggestion.bytes
    ordered = sorted(suggestions, key=lambda s: (-app_bytes[s.rule.label], s.rule.label))
    entries: list[tuple[Rule, Mapping[str, object]]] = [
        *((rule, {"basis": "in force"}) for rule in in_force.labelling),
        *((s.rule, {"bytes": s.bytes, "flows": s.flows, "basis": s.basis}) for s in ordered),
    ]
    chosen = {app: category for app, category in categories.items() if category != NO_CATEGORY}
    return [
        {"name": str(rule), "label": rule.label, "category": chosen.get(rule.label or ""), **more}
        for rule, more in entries
    ]
