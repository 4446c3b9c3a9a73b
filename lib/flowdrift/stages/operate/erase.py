"""`maintain --erase`: one subscriber out of every table, its old versions included."""

import re
from functools import reduce
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from flowdrift.capture.pseudonyms import PSEUDONYM_PATTERN, Pseudonyms
from flowdrift.errors import SettingsError
from flowdrift.stages.context import Context
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables import ALL_TABLES
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.traffic import FLOWS

# Those without `client` first: after a crash, the rest must still lead a rerun to their rows.
_PER_FLOW = sorted(
    (table for table in ALL_TABLES if "flow_id" in table.column_names),
    key=lambda table: ("client" in table.column_names, table is FLOWS),
)


def run(context: Context, client: str, sensor: str | None) -> Outcome:
    """`client` is a pseudonym, an address, or the name that an imported file gave."""
    flow_ids = _flows_of(context, client.strip(), sensor).localCheckpoint()
    rows: list[dict[str, Any]] = []
    with context.ledger.attempt("erase", [None]) as attempt:
        for table in _PER_FLOW:
            erased = context.frames.read(table).join(flow_ids, "flow_id", "left_semi").count()
            if erased:
                # A DELETE would write its condition, and so the pseudonym, into Delta's log.
                target = context.frames.delta(table).alias("old")
                merge = target.merge(flow_ids.alias("gone"), "old.flow_id = gone.flow_id")
                merge.whenMatchedDelete().execute()
                rows.append({"table": table.name, "rows_erased": erased})
        _destroy_old_files(context)
        attempt.counts[None] = {"tables": rows}
    if not rows:
        summary = "No table holds that client. Check its spelling and --sensor."
    else:
        summary = f"Erased {counted(sum(row['rows_erased'] for row in rows), 'row')}."
    return Outcome(
        [summary, "Older versions of the flow tables are gone."], tables={"tables": rows}
    )


def _flows_of(context: Context, client: str, sensor: str | None) -> DataFrame:
    frames = context.frames
    seen = frames.read(FLOWS).select("sensor").union(frames.read(PREDICTIONS).select("sensor"))
    sensors = [sensor] if sensor else [row.sensor for row in seen.distinct().collect()]
    pseudonyms = Pseudonyms(context.pseudonym_key, context.settings.ingest.subscriber_networks)
    sensor_of = {pseudonyms.of_names(pa.array([client]), name)[0].as_py(): name for name in sensors}
    wanted = [client, *sensor_of]

    # A subscriber who answered a connection is its server_ip, always as a pseudonym.
    as_server = [name for name in wanted if re.fullmatch(PSEUDONYM_PATTERN, name)]
    mentions = [
        frames.read(FLOWS).where(F.col("server_ip").isin(as_server)).select("flow_id", "server_ip"),
        *(
            frames.read(table).where(F.col("client").isin(wanted)).select("flow_id", "client")
            for table in _PER_FLOW
            if "client" in table.column_names
        ),
    ]
    found = reduce(DataFrame.union, mentions).toDF("flow_id", "pseudonym").localCheckpoint()
    matched = [row.pseudonym for row in found.select("pseudonym").distinct().collect()]
    if len(matched) > 1:
        at = ", ".join(sorted(sensor_of.get(name, "?") for name in matched))
        raise SettingsError(
            f"That client was seen at several sensors ({at}), and one address may be a different "
            "subscriber at each. Choose one with --sensor. Nothing was erased."
        )
    return found.select("flow_id").distinct()


def _destroy_old_files(context: Context) -> None:
    """Also when no row was found, since a run that was killed may have left only this undone."""
    for table in _PER_FLOW:
        context.warehouse.delta(table).vacuum(
            retention_hours=0, enforce_retention_duration=False, dry_run=False, full=True
        )
    filesystem, path = (context.warehouse.location / "_staging").arrow
    filesystem.delete_dir_contents(path, missing_dir_ok=True)
