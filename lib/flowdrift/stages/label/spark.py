"""Spark's side of `label`: writes the labels of rules, and those that people give."""

from collections import Counter
from collections.abc import Collection
from datetime import date

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from flowdrift.stages.context import Context
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import FLOWS
from flowdrift.transforms.labels import as_labels, with_rule_label
from flowdrift.warehouse.rule_sets import labeller, list_apps
from flowdrift.warehouse.store import on_days


def replace_rule_labels(context: Context, days: Collection[date]) -> Counter[date]:
    """By the rules in force. Returns how many labels each day has."""
    by = labeller(context.warehouse, context.settings.label)
    flows = with_rule_label(context.frames.read(FLOWS, days), by)
    labels = as_labels(flows, source="rule", rules_version=by.rules.version)
    context.frames.replace(LABELS, labels, f"{on_days(days)} AND source = 'rule'")
    return _list(context, context.frames.read(LABELS, days).where(F.col("source") == "rule"))


def add_labels(context: Context, stage: str, labels: DataFrame, days: list[date]) -> int:
    """Store those `labels` rows that are new or differ, so that a repeat makes no day stale."""
    stored = context.frames.read(LABELS, days)
    changed = labels.join(stored, [*LABELS.key, "label"], "left_anti").cache()
    by_day = _list(context, changed)
    if by_day:
        with context.ledger.attempt(stage, by_day.keys(), [LABELS]) as attempt:
            context.frames.upsert(LABELS, changed, by_day)
            attempt.counts.update({day: {"labels": count} for day, count in by_day.items()})
    changed.unpersist()
    return by_day.total()


def _list(context: Context, labels: DataFrame) -> Counter[date]:
    """Enter these labels' apps in `app_categories`, and count them by day."""
    counts = labels.groupBy("day").agg(F.count("*"), F.collect_set("label")).collect()
    list_apps(context.warehouse, {app for _, _, apps in counts for app in apps})
    return Counter({day: count for day, count, _ in counts})
