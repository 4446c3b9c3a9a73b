"""What is new since a model was trained; answered with no Spark and no torch."""

from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy.labels.name_rules import NameRules, Rule
from flowdrift.policy.learning.material import learnable_classes
from flowdrift.policy.learning.vanished import DAYS_COMPARED, vanished_apps
from flowdrift.reporting.query import query
from flowdrift.stages.context import Context
from flowdrift.tables.classification import ANSWER_COUNTS, UNKNOWN
from flowdrift.tables.drift import CONFIDENCE_COUNTS
from flowdrift.tables.labels import LABELS, NAME_RULES
from flowdrift.warehouse.registry import ModelRecord
from flowdrift.warehouse.rule_sets import catalogue, rules_in_force
from flowdrift.warehouse.staleness import Basis

_NONE_MISSING = "evolve classes"
_FEWEST_CORRECTIONS = 100
_CORRECTED_SHARE = 0.02


def missing_classes(
    context: Context, days: Collection[date], model: ModelRecord
) -> tuple[str, ...]:
    """Classes that the model lacks, and that have labels enough to learn from."""
    fewest = context.settings.train.min_class_flows
    basis = Basis(tables=(LABELS,), days=days, facts={"classes": model.classes, "fewest": fewest})
    if context.staleness.is_current(_NONE_MISSING, None, basis):
        return ()
    is_new = ~pc.field("label").isin(pa.array([*model.classes, UNKNOWN])) & ~pc.field("held_out")
    counts: Counter[str] = Counter()
    for batch in context.warehouse.dataset(LABELS, days).to_batches(["label"], filter=is_new):
        counts.update(
            {row["values"]: row["counts"] for row in batch["label"].value_counts().to_pylist()}
        )
    missing = learnable_classes(counts, fewest)
    if not missing:
        with context.staleness.attempt(_NONE_MISSING, [None], basis):
            pass  # noted, so that an idle night does not read all these labels again
    return missing


def corrected_classes(context: Context, model: ModelRecord) -> list[str]:
    """The model's classes from which the rules have since taken a name away."""
    now = rules_in_force(context.warehouse)
    if now is None or model.rules_version in (None, now.version):
        return []
    is_its = pc.field("rules_version") == model.rules_version
    rows = context.warehouse.read(NAME_RULES, ["name", "match", "label"], where=is_its)
    then = NameRules(Rule(**row) for row in rows.to_pylist())

    def label_by(rules: NameRules, name: str) -> str | None:
        return rules.label_of(name) or (
            catalogue().app_of_name(name) if rules.uses_catalogue else None
        )

    changed = set(then.labelling) ^ set(now.labelling)
    names = {name for rule in changed for name in (rule.name, str(rule))}
    losers = {label_by(then, name) for name in names if label_by(then, name) != label_by(now, name)}
    return [name for name in model.classes if name in losers]


def lessons(context: Context, days: Collection[date], model: ModelRecord) -> str | None:
    """Why these days have much to teach the model, drift or not; None if they have little."""
    rows = context.warehouse.read(ANSWER_COUNTS, days=days)

    def total(column: str, of: pa.Table = rows) -> int:
        return pc.sum(of[column], min_count=0).as_py()

    corrected, named = (
        total("context_flows"),
        total("flows", rows.filter(pc.field("app") != UNKNOWN)),
    )
    if corrected >= max(_FEWEST_CORRECTIONS, _CORRECTED_SHARE * named):
        return f"Context corrected the network on {corrected:,} flows."
    if (checked := total("checked_flows")) >= 2 * model.samples:
        return f"There are {checked:,} new flows to learn from, and it had {model.samples:,}."
    return None


def vanished(context: Context, last_day: date) -> dict[str, date]:
    counted = [day for day in context.warehouse.rows_by_day(CONFIDENCE_COUNTS) if day <= last_day]
    answers: dict[date, Counter[str]] = defaultdict(Counter)
    sql = """
        SELECT day, label, CAST(sum(flows - unknown_flows) AS BIGINT) AS taken,
            CAST(sum(unknown_flows) AS BIGINT) AS rejected
        FROM confidence_by_class GROUP BY ALL
    """
    with query(context.warehouse, sql, counted[-DAYS_COMPARED:]) as result:
        for row in result.read_all().to_pylist():
            answers[row["day"]].update({row["label"]: row["taken"], UNKNOWN: row["rejected"]})
    return vanished_apps(answers)
