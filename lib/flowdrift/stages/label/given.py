"""Labels that people give to single flows: `label --file`, and an imported label column."""

from datetime import UTC, date, datetime
from typing import TYPE_CHECKING

from flowdrift.errors import ExitStatus, InputError
from flowdrift.files.label_files import Spellings, read_flow_labels
from flowdrift.files.location import Location
from flowdrift.stages.context import Context
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.rule_sets import known_labels

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_LISTED = 10


def _rows_by_day(rows: "DataFrame") -> dict[date, int]:
    return {row["day"]: row["count"] for row in rows.groupBy("day").count().collect()}


def add_labels(context: Context, stage: str, labels: "DataFrame", days: list[date]) -> int:
    """Store those `labels` rows that are new or differ, so that a repeat makes no day stale."""
    stored = context.frames.read(LABELS, days)
    changed = labels.join(stored, [*LABELS.key, "label"], "left_anti").cache()
    by_day = _rows_by_day(changed)
    if by_day:
        with context.ledger.attempt(stage, by_day.keys(), [LABELS]) as attempt:
            context.frames.upsert(LABELS, changed, by_day)
            attempt.counts.update({day: {"labels": count} for day, count in by_day.items()})
    changed.unpersist()
    return sum(by_day.values())


def run(context: Context, file: Location, source: str | None = None) -> Outcome:
    """`source` None makes answers from the queue an analyst's, and other labels gold."""
    given = read_flow_labels(file, Spellings(known_labels(context.warehouse)))

    from pyspark.sql import functions as F

    from flowdrift.transforms.labels import as_labels

    asked = context.spark.createDataFrame(given)
    flows = context.frames.read(FLOWS).select("flow_id", "day", "client", "start_time")
    found = flows.join(asked, "flow_id", "inner").localCheckpoint()
    by_day = _rows_by_day(found)
    if not by_day:
        raise InputError(
            f"None of the flow ids in {file}, such as {given['flow_id'][0]}, is in this "
            "warehouse. Ingest or import those flows first, or check --warehouse."
        )
    labels = as_labels(
        found.withColumn("given_at", F.lit(datetime.now(UTC))), source=source or "gold"
    )
    if source is None:
        labels = labels.withColumn(
            "source", F.when(F.col("from_queue"), "analyst").otherwise("gold")
        )
    added = add_labels(context, "label-file", labels, list(by_day))

    matched = sum(by_day.values())
    outcome = Outcome(
        [f"Added {counted(added, 'label')} from {file}; {matched - added:,} were there already."],
        facts={"labels_added": added, "unmatched": given.num_rows - matched},
    )
    if matched < given.num_rows:
        strays = asked.join(found, "flow_id", "left_anti").orderBy("flow_id").limit(_LISTED)
        outcome.lines.append(
            f"Left out {counted(given.num_rows - matched, 'label')} of flows that are not in "
            "this warehouse."
        )
        outcome.tables["unmatched_labels"] = strays.select("flow_id", "label").toArrow().to_pylist()
        outcome.exit_status = ExitStatus.DAMAGED_INPUT
    return outcome
