"""`maintain --erase`: one subscriber out of every table, its old versions included.

Spark logs its plans and Delta its conditions, so who is erased appears in neither: it travels
inside the functions that tasks run, and as rows.
"""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.fs as pafs
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from flowdrift.capture.pseudonyms import NAME_COLUMNS
from flowdrift.capture.traces import Traces
from flowdrift.errors import MissingInputError, SettingsError
from flowdrift.stages.context import Context
from flowdrift.stages.ingest import lookups
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables import ALL_TABLES
from flowdrift.tables.declaration import Table
from flowdrift.warehouse.key import open_pseudonyms
from flowdrift.warehouse.sensors import known_sensors
from flowdrift.warehouse.store import Warehouse

# Those without `client` first: after a crash, the rest must still lead a rerun to their rows.
_PERSONAL = sorted(
    (table for table in ALL_TABLES if {"flow_id", "client"}.intersection(table.column_names)),
    key=lambda table: ("client" in table.column_names, "server_ip" in table.column_names),
)
_FOUND = "flow_id string, client string, place string"


def run(context: Context, client: str, sensor: str | None) -> Outcome:
    """`client` is a pseudonym, an address, a prefix, or the id that a map or an import gave."""
    warehouse = context.warehouse
    holding = [table for table in _PERSONAL if warehouse.files(table, "path")]
    pseudonyms = open_pseudonyms(warehouse.location, context.settings)
    traces = Traces(client.strip(), pseudonyms, [sensor] if sensor else _sensors(context, holding))
    found = _find(context, holding, traces)
    places = sorted(row.place for row in found.select("place").distinct().collect())
    if traces.is_reused and len(places) > 1:
        raise SettingsError(
            f"That address was seen at several sensors or VLANs ({', '.join(places)}), and may be "
            "a different subscriber at each. Choose one with --sensor, or erase its pseudonym. "
            "Nothing was erased."
        )
    rows: list[dict[str, Any]] = []
    with context.ledger.attempt("erase", [None]) as attempt:
        for table in holding if places else ():
            if erased := _delete(context, table, found):
                rows.append({"table": table.name, "rows_erased": erased})
        # Also when no row was found, since a run that was killed may have left only this undone.
        _destroy_old_files(warehouse)
        attempt.counts[None] = {"tables": rows}
    if not rows:
        raise MissingInputError(
            "No table holds that subscriber, and the tables' older versions are gone. Unless it "
            "was erased before, check its spelling and --sensor."
        )
    summary = f"Erased {counted(sum(row['rows_erased'] for row in rows), 'row')}."
    return Outcome(
        [summary, "Older versions of the flow tables are gone."], tables={"tables": rows}
    )


def _sensors(context: Context, holding: list[Table]) -> set[str]:
    sensors = known_sensors(context.warehouse) | {"default"}
    for table in holding:
        if "sensor" in table.column_names:
            seen = context.frames.read(table).select("sensor").distinct().collect()
            sensors.update(row.sensor for row in seen if row.sensor is not None)
    return sensors


def _find(context: Context, holding: list[Table], traces: Traces) -> DataFrame:
    def search(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            is_flows = "server_ip" in batch.schema.names
            places = traces.anywhere(batch) if is_flows else traces.as_client(batch["client"])
            rows = batch.select(["flow_id", "client"]).append_column("place", places)
            yield rows.filter(places.is_valid())

    found = [context.spark.createDataFrame([], _FOUND)]
    for table in holding:
        if "client" in table.column_names:
            flow_id = F.col("flow_id") if "flow_id" in table.column_names else F.lit(None)
            is_flows = "server_ip" in table.column_names
            more = ("sensor", "server_ip", *NAME_COLUMNS) if is_flows else ()
            rows = context.frames.read(table).withColumn("flow_id", flow_id.cast("string"))
            found.append(rows.select("flow_id", "client", *more).mapInArrow(search, _FOUND))
    return reduce(DataFrame.union, found).localCheckpoint()


def _delete(context: Context, table: Table, found: DataFrame) -> int:
    if "flow_id" in table.column_names:
        key, gone = "flow_id", found
    else:  # the client of a flow that the subscriber only answered is someone else
        key, gone = "client", found.where(F.col("flow_id").isNull())
    keys = gone.select(key).distinct()
    count = context.frames.read(table).join(keys, key, "left_semi").count()
    if count:
        context.frames.delete_matching(table, keys)
    return count


def _destroy_old_files(warehouse: Warehouse) -> None:
    """Every file but the log and the current rows. VACUUM would spare those of a killed write."""
    for table in _PERSONAL:
        filesystem, folder = warehouse.location_of(table).arrow
        current = {f"{folder}/{unquote(path)}" for (path,) in warehouse.files(table, "path")}
        files = filesystem.get_file_info(pafs.FileSelector(folder, recursive=True))
        paths = {file.path for file in files if file.is_file}
        if missing := current - paths:  # else paths that we misread would cost the whole table
            raise MissingInputError(f"{min(missing)} is missing. Restore it, then erase again.")
        for path in paths - current:
            if not path.startswith(f"{folder}/_delta_log/"):
                filesystem.delete_file(path)
    filesystem, path = (warehouse.location / "_staging").arrow
    filesystem.delete_dir_contents(path, missing_dir_ok=True)
    lookups.forget(warehouse, everything=True)
