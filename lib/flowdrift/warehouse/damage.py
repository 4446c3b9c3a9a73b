"""Data files that are not as they were committed."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from flowdrift.files.location import Location
from flowdrift.tables import ALL_TABLES
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.declaration import Table
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.ledger import Ledger
from flowdrift.warehouse.store import Warehouse

STAGE = "damaged files"
BY_DAY = tuple(table for table in ALL_TABLES if "day" in table.partition_by)


@dataclass(frozen=True)
class DamagedFile:
    table: Table
    day: date
    path: str
    """As the Delta log has it."""
    location: Location

    def __str__(self) -> str:
        other_way = {
            FLOWS: ", or run `flowdrift ingest` on that day's captures again",
            PREDICTIONS: f", or run `flowdrift infer --day {self.day}`",
        }
        return (
            f"The file {self.location} is damaged or missing, so {self.day} is left out. "
            f"Restore it from a backup{other_way.get(self.table, '')}."
        )


def find(
    warehouse: Warehouse,
    table: Table,
    days: Collection[date] | None = None,
    *,
    thorough: bool = False,
    names: Collection[str] | None = None,
) -> list[DamagedFile]:
    """The files that are missing or of the wrong size; if `thorough`, any that cannot be read."""
    found = []
    for day, path, size in sorted(warehouse.files(table, "partition.day", "path", "size_bytes")):
        if (days is None or day in days) and (names is None or _name(path) in names):
            location = warehouse.location_of(table) / unquote(path)
            filesystem, place = location.arrow
            if filesystem.get_file_info(place).size != size or (thorough and not _reads(location)):
                found.append(DamagedFile(table, day, path, location))
    return found


def named(warehouse: Warehouse, names: Collection[str]) -> list[DamagedFile]:
    """Those of these files that are part of a table, and are damaged."""
    tables = BY_DAY if names else ()
    return [file for table in tables for file in find(warehouse, table, thorough=True, names=names)]


def known(warehouse: Warehouse, ledger: Ledger) -> list[DamagedFile]:
    """The files that a stage has run into, and that are still damaged."""
    return named(warehouse, ledger.counts(STAGE).get("files", []))


def remember(ledger: Ledger, files: Collection[DamagedFile]) -> None:
    names = sorted(_name(file.path) for file in files)
    if names != ledger.counts(STAGE).get("files", []):
        with ledger.attempt(STAGE, [None]) as attempt:
            attempt.counts[None] = {"files": names}


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _reads(location: Location) -> bool:
    filesystem, path = location.arrow
    with filesystem.open_input_file(path) as stream:  # storage that is away is no damage
        try:
            for _ in pq.ParquetFile(stream, page_checksum_verification=True).iter_batches():
                pass
        except (pa.ArrowException, OSError):
            return False
    return True
