"""`label --file`: labels that people give to single flows."""

from datetime import UTC, datetime

from pyspark.sql import functions as F

from flowdrift.errors import ExitStatus, InputError
from flowdrift.files.label_files import Spellings, read_flow_labels
from flowdrift.files.location import Location
from flowdrift.stages.context import Context
from flowdrift.stages.label.spark import add_labels
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.traffic import FLOWS
from flowdrift.transforms.labels import as_labels
from flowdrift.warehouse.rule_sets import known_labels

_LISTED = 10


def run(context: Context, file: Location, source: str | None = None) -> Outcome:
    """`source` None makes answers from the queue an analyst's, and other labels gold."""
    given = read_flow_labels(file, Spellings(known_labels(context.warehouse)))
    asked = context.spark.createDataFrame(given)
    flows = context.frames.read(FLOWS).select("flow_id", "day", "client", "start_time")
    found = flows.join(asked, "flow_id", "inner").localCheckpoint()
    by_day = {row["day"]: row["count"] for row in found.groupBy("day").count().collect()}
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
