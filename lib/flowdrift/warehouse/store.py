"""A warehouse, read and written with no JVM. Tables that grow with traffic go through frames."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.fs as pafs
from deltalake import DeltaTable
from deltalake.exceptions import TableNotFoundError

from flowdrift.errors import MissingTableError, SettingsError, WarehouseError
from flowdrift.files.location import Location
from flowdrift.tables import FORMAT_VERSION
from flowdrift.tables.declaration import Table
from flowdrift.warehouse import commits, migrations
from flowdrift.warehouse.migrations import MANIFEST, Manifest

Rows: TypeAlias = pa.Table | Iterable[Mapping[str, Any]]

# Any other feature changes what a table's Parquet files mean, and we read those directly.
_HARMLESS_FEATURES = {"vacuumProtocolCheck", "timestampNtz"}


def sql_text(value: str) -> str:
    """A string literal for deltalake's predicates."""
    return "'" + value.replace("'", "''") + "'"


def on_days(days: Iterable[date]) -> str:
    """A predicate that both Spark and deltalake understand."""
    listed = ", ".join(f"'{day.isoformat()}'" for day in sorted(days))
    return f"day IN ({listed})" if listed else "1 = 0"


@dataclass(frozen=True)
class Warehouse:
    location: Location
    time_zone: str

    @staticmethod
    def exists(url: str | Path) -> bool:
        return (Location.parse(url) / MANIFEST).exists()

    @classmethod
    def open(
        cls, url: str | Path, *, create: bool = False, time_zone: str | None = None
    ) -> "Warehouse":
        """`time_zone` fixes a new warehouse's days; an existing one must agree with it."""
        location = Location.parse(url)
        if not cls.exists(url):
            if not create:
                raise WarehouseError(
                    f"There is no warehouse at {location}. Name yours with --warehouse, or start "
                    "one with `flowdrift ingest CAPTURES` or `flowdrift import FILE`."
                )
            migrations.create(cls(location, time_zone or "UTC"))
        manifest = Manifest.read(location)
        if manifest.format_version > FORMAT_VERSION:
            raise WarehouseError(
                f"The warehouse at {location} has format {manifest.format_version}, and this "
                f"flowdrift knows formats up to {FORMAT_VERSION}. Upgrade flowdrift."
            )
        if time_zone not in (None, manifest.time_zone):
            raise SettingsError(
                f"time_zone is {time_zone}, but the days of {location} were fixed to "
                f"{manifest.time_zone} when it was made. Use that, or a new warehouse."
            )
        return cls(location, manifest.time_zone)

    def location_of(self, table: Table) -> Location:
        return self.location / table.name

    def delta(self, table: Table) -> DeltaTable:
        """Every read and commit begins here, so this is where a table's protocol is checked."""
        folder = self.location_of(table)
        try:
            delta = DeltaTable(folder.delta_uri, storage_options=folder.delta_options)
        except TableNotFoundError:
            raise MissingTableError(
                f"The table at {folder} is missing. Restore it from a backup."
            ) from None
        _require_plain_files(delta, table, folder)
        return delta

    def delta_if_made(self, table: Table) -> DeltaTable | None:
        """None for a table that the next upgrade will make. It reads as empty until then."""
        try:
            return self.delta(table)
        except MissingTableError:
            if table.name in Manifest.read(self.location).tables:
                raise
            return None

    def dataset(self, table: Table, days: Collection[date] | None = None) -> ds.Dataset:
        """The table's current files, to be read lazily by Arrow or DuckDB."""
        if (delta := self.delta_if_made(table)) is None:
            return ds.dataset(table.arrow_schema.empty_table())
        filesystem, path = self.location_of(table).arrow
        prune = on_days(days) if days and "day" in table.partition_by else None
        dataset = delta.to_pyarrow_dataset(
            filesystem=pafs.SubTreeFileSystem(path, filesystem),
            schema=table.arrow_schema,
            file_pruning_predicate=prune,
        )
        if days is None:
            return dataset
        return dataset.filter(pc.field("day").isin(pa.array(list(days), pa.date32())))

    def read(
        self,
        table: Table,
        columns: Sequence[str] | None = None,
        *,
        days: Collection[date] | None = None,
        where: pc.Expression | None = None,
    ) -> pa.Table:
        return self.dataset(table, days).to_table(columns and list(columns), filter=where)

    def files(self, table: Table, *facts: str) -> list[tuple[Any, ...]]:
        """These facts of each current file, from the log: path, num_records, partition.NAME..."""
        delta = self.delta_if_made(table)
        if delta is None or not (files := pa.table(delta.get_add_actions(flatten=True))).num_rows:
            return []
        return list(zip(*(files[fact].to_pylist() for fact in facts), strict=True))

    def files_of_days(
        self, table: Table, days: Collection[date]
    ) -> list[tuple[date, int, Location]]:
        """The day, rows and place of each file of a table that is partitioned by day, in order."""
        files = sorted(self.files(table, "partition.day", "num_records", "path"))
        folder, wanted = self.location_of(table), set(days)
        return [(day, rows, folder / unquote(path)) for day, rows, path in files if day in wanted]

    def rows_by_day(self, table: Table) -> dict[date, int]:
        """Row counts of a table that is partitioned by day, from its log alone; oldest first."""
        rows: Counter[date] = Counter()
        for day, count in self.files(table, "partition.day", "num_records"):
            rows[day] += count
        return {day: rows[day] for day in sorted(rows) if rows[day]}

    def append(self, table: Table, rows: Rows) -> None:
        commits.append(self, table, _declared(table, rows))

    def replace(self, table: Table, rows: Rows, where: str | None = None) -> None:
        """In one commit, swap the rows that match `where` (by default, all) for these."""
        commits.replace(self, table, _declared(table, rows), where)

    def upsert(self, table: Table, rows: Rows) -> None:
        """In one commit, add these rows, replacing any that have the same key."""
        commits.upsert(self, table, _declared(table, rows))

    def delete(self, table: Table, where: str) -> None:
        commits.delete(self, table, where)


def _require_plain_files(delta: DeltaTable, table: Table, folder: Location) -> None:
    features = set(delta.protocol().reader_features or ()) - _HARMLESS_FEATURES
    if delta.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        features.add("columnMapping")
    if not features:
        return
    partitions = f" PARTITIONED BY ({', '.join(table.partition_by)})" if table.partition_by else ""
    properties = ", ".join(f"'{k}' = '{v}'" for k, v in migrations.properties(table).items())
    raise WarehouseError(
        f"The table at {folder} has Delta's {' and '.join(sorted(features))} turned on, and "
        "flowdrift would misread it. Make a plain copy in spark-sql, and put that folder in its "
        f"place: CREATE TABLE delta.`{folder}-plain` USING DELTA{partitions} "
        f"TBLPROPERTIES ({properties}) AS SELECT * FROM delta.`{folder}`"
    )


def _declared(table: Table, rows: Rows) -> pa.Table:
    return table.conform(rows) if isinstance(rows, pa.Table) else table.from_rows(rows)
