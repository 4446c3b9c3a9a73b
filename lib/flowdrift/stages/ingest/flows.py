"""`flows`: captures to one Parquet or CSV file, with no Spark."""

from collections.abc import Iterable
from pathlib import Path

from flowdrift.capture.local import FLOW_ROWS, CaptureFlows
from flowdrift.files.location import Location
from flowdrift.files.table_output import check_output, write_table
from flowdrift.settings import Settings
from flowdrift.settings.capture import Source
from flowdrift.stages.ingest.summary import all_refused, describe_captures
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.key import open_pseudonyms
from flowdrift.warehouse.store import Warehouse


def read_captures(
    settings: Settings, sources: Iterable[Source], *, needs_key: bool = True
) -> CaptureFlows:
    """With the key and time zone of the warehouse, so that rows equal those of `ingest`.

    Where there is no warehouse yet, only its key is made.
    """
    warehouse = Warehouse(Location.parse(settings.warehouse), settings.time_zone or "UTC")
    if warehouse.location_of(FLOWS).exists():
        warehouse = Warehouse.open(settings.warehouse, time_zone=settings.time_zone)
    pseudonyms = open_pseudonyms(warehouse.location, settings, needs_key=needs_key)
    return CaptureFlows(sources, pseudonyms, settings.ingest, warehouse.time_zone)


def run(settings: Settings, sources: Iterable[Source], out: Path) -> Outcome:
    check_output(out)
    flows = read_captures(settings, sources)
    outcome = describe_captures(flows.captures)
    if all_refused(flows.captures):
        outcome.lines[0] = f"Nothing could be read, so {out} was not written."
        return outcome
    count = write_table(FLOW_ROWS, flows.batches(), out)
    outcome.lines.insert(0, f"Wrote {counted(count, 'flow')} to {out}.")
    outcome.facts |= {"flows": count, "out": str(out)}
    return outcome
