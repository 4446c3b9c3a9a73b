"""`flows`: captures to one Parquet or CSV file, with no Spark."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from flowdrift.capture.local import FLOW_ROWS, CaptureFlows
from flowdrift.errors import SettingsError
from flowdrift.files.csv_output import write_csv
from flowdrift.files.location import Location
from flowdrift.settings import Settings
from flowdrift.settings.capture import Source
from flowdrift.stages.flows_outcome import all_refused, describe_captures
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.store import Warehouse


def read_captures(settings: Settings, sources: Iterable[Source]) -> CaptureFlows:
    """With the key and time zone of the warehouse, so that rows equal those of `ingest`.

    Where there is no warehouse yet, only its key is made.
    """
    warehouse = Warehouse(Location.parse(settings.warehouse), settings.time_zone or "UTC")
    if warehouse.location_of(FLOWS).exists():
        warehouse = Warehouse.open(settings.warehouse, time_zone=settings.time_zone)
    key = warehouse.pseudonym_key(settings.key_file)
    return CaptureFlows(sources, key, settings.ingest, warehouse.time_zone)


def run(settings: Settings, sources: Iterable[Source], out: Path) -> Outcome:
    if out.suffix.lower() not in (".parquet", ".csv"):
        raise SettingsError(
            f"Cannot tell what to write to {out}. End its name in .parquet or .csv."
        )
    if not out.parent.is_dir() or out.is_dir():
        raise SettingsError(f"Cannot write {out}. Name a file in a folder that exists.")
    flows = read_captures(settings, sources)
    outcome = describe_captures(flows.captures)
    if all_refused(flows.captures):
        outcome.lines[0] = f"Nothing could be read, so {out} was not written."
        return outcome
    count = _write(flows.batches(), out)
    outcome.lines.insert(0, f"Wrote {counted(count, 'flow')} to {out}.")
    outcome.facts |= {"flows": count, "out": str(out)}
    return outcome


def _write(batches: Iterable[pa.RecordBatch], out: Path) -> int:
    """The file appears whole or not at all."""
    rows = 0

    def tallied() -> Iterator[pa.RecordBatch]:
        nonlocal rows
        for batch in batches:
            rows += batch.num_rows
            yield batch

    draft = out.with_name(f".{out.name}.{os.getpid()}.draft")
    try:
        with draft.open("wb") as file:
            if out.suffix.lower() == ".csv":
                write_csv(FLOW_ROWS, tallied(), file)
            else:
                with pq.ParquetWriter(file, FLOW_ROWS) as writer:
                    for batch in tallied():
                        writer.write_batch(batch)
        draft.replace(out)
    finally:
        draft.unlink(missing_ok=True)
    return rows
