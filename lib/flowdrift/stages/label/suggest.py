"""`label --suggest`: the busiest names that no rule matches, and a rule file drafted from them."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
from pyspark.sql import functions as F

from flowdrift.errors import MissingInputError, SettingsError
from flowdrift.files.csv_output import write_csv
from flowdrift.policy.labels.name_rules import NameRules
from flowdrift.policy.labels.suggestions import NameCount, suggest_rules
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.label.label import cover_rules
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.traffic import FLOWS
from flowdrift.transforms.labels import with_rule_label
from flowdrift.warehouse.rule_sets import rules_in_force

_RECENT_DAYS = 7
_NAMES_CONSIDERED = 20_000
_NAMES_SHOWN = 15
_MOST_SUGGESTIONS = 200
_MIN_FLOWS = 20
_SHEET = pa.schema(
    {"name": pa.string(), "label": pa.string(), "flows": pa.int64(), "basis": pa.string()}
)


def run(context: Context, days: DayRange, out: Path) -> Outcome:
    if out.exists():
        raise SettingsError(f"{out} exists, and may hold your own rules. Name a new file.")
    chosen = context.flow_days(days)[0 if days.redo else -_RECENT_DAYS :]
    rules = rules_in_force(context.warehouse) or NameRules(cover_rules(context))

    flows = context.frames.read(FLOWS, chosen).where(F.col("unscorable").isNull())
    by_name = flows.groupBy("server_name", "dpi_protocol").agg(F.count("*").alias("flows"))
    unmatched = with_rule_label(by_name, rules).where(F.col("label").isNull()).drop("label")
    busiest = unmatched.orderBy(F.desc("flows"), "server_name", "dpi_protocol")
    counts = [NameCount(*row) for row in busiest.limit(_NAMES_CONSIDERED).collect()]
    counts = [count for count in counts if not rules.is_cover(count.server_name)]
    if not counts:
        raise MissingInputError(
            "No flow shows a server name that the rules lack, so there is nothing to suggest. "
            "`flowdrift label --queue 200` lists single flows to label."
        )

    suggestions = suggest_rules(counts, min_flows=_MIN_FLOWS)[:_MOST_SUGGESTIONS]
    rows: list[Mapping[str, object]] = [
        *(
            {"name": str(rule), "label": rule.label, "basis": "in force"}
            for rule in rules.labelling
        ),
        *(
            {"name": str(s.rule), "label": s.rule.label, "flows": s.flows, "basis": s.basis}
            for s in suggestions
        ),
    ]
    write_csv(_SHEET, [pa.RecordBatch.from_pylist(rows, _SHEET)], out)

    names: Counter[str] = Counter()
    for count in counts:
        names[count.server_name] += count.flows
    return Outcome(
        [
            f"Wrote {counted(len(suggestions), 'suggested rule')} to {out}, each for a name or "
            f"domain with {_MIN_FLOWS} flows or more.",
            f"They are guesses. Correct them, then run `flowdrift label --rules {out}`.",
        ],
        tables={
            "busiest_unmatched_names": [
                {"server_name": name, "flows": flows}
                for name, flows in names.most_common(_NAMES_SHOWN)
            ]
        },
    )
