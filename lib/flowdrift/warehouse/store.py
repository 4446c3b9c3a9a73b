"""A warehouse, read and written with no JVM. Tables that grow with traffic go through frames."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.fs as pafs
from deltalake import CommitProperties, DeltaTable, write_deltalake
from deltalake.exceptions import CommitFailedError

from flowdrift.errors import SettingsError, WarehouseError
from flowdrift.files.location import Location
from flowdrift.tables import ALL_TABLES, FORMAT_VERSION
from flowdrift.tables.declaration import Table

Rows: TypeAlias = pa.Table | Iterable[Mapping[str, Any]]

_MANIFEST = "warehouse.json"
_STATISTICS_COLUMNS = ("start_time", "end_time", "given_at", "sensor", "model_id", "label")


def sql_text(value: str) -> str:
    """A string literal for deltalake's predicates."""
    return "'" + value.replace("'", "''") + "'"


def on_days(days: Iterable[date]) -> str:
    """A predicate that both Spark and deltalake understand."""
    listed = ", ".join(f"'{day.isoformat()}'" for day in sorted(days))
    return f"day IN ({listed})" if listed else "1 = 0"


def ensure_table(where: Location, schema: pa.Schema, **details: Any) -> DeltaTable:
    """Open a table, which is made first if need be. Two runs may try at the same moment."""
    with suppress(CommitFailedError):
        return DeltaTable.create(
            where.delta_uri,
            schema,
            mode="ignore",
            storage_options=where.delta_options,
            commit_properties=CommitProperties(max_commit_retries=0),
            **details,
        )
    return DeltaTable(where.delta_uri, storage_options=where.delta_options)


@dataclass(frozen=True)
class Warehouse:
    location: Location
    time_zone: str

    @staticmethod
    def exists(url: str | Path) -> bool:
        return (Location.parse(url) / _MANIFEST).exists()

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
            cls(location, time_zone or "UTC")._create()
        manifest = json.loads((location / _MANIFEST).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise WarehouseError(
                f"The warehouse at {location} has format {manifest['format_version']}, and this "
                f"flowdrift knows formats up to {FORMAT_VERSION}. Upgrade flowdrift."
            )
        if time_zone not in (None, manifest["time_zone"]):
            raise SettingsError(
                f"time_zone is {time_zone}, but the days of {location} were fixed to "
                f"{manifest['time_zone']} when it was made. Use that, or a new warehouse."
            )
        return cls(location, manifest["time_zone"])

    def _create(self) -> None:
        for table in ALL_TABLES:
            commented = pa.schema(
                field.with_metadata({"comment": column.comment})
                for field, column in zip(table.arrow_schema, table.columns, strict=True)
            )
            ensure_table(
                self.location_of(table),
                commented,
                partition_by=list(table.partition_by),
                description=table.comment,
                configuration=_properties(table),
            )
        manifest = {"format_version": FORMAT_VERSION, "time_zone": self.time_zone}
        (self.location / _MANIFEST).write_bytes(json.dumps(manifest).encode())

    def location_of(self, table: Table) -> Location:
        return self.location / table.name

    def delta(self, table: Table) -> DeltaTable:
        uri = self.location_of(table).delta_uri
        return DeltaTable(uri, storage_options=self.location.delta_options)

    def dataset(self, table: Table, days: Collection[date] | None = None) -> ds.Dataset:
        """The table's current files, to be read lazily by Arrow or DuckDB."""
        filesystem, path = self.location_of(table).arrow
        prune = on_days(days) if days and "day" in table.partition_by else None
        dataset = self.delta(table).to_pyarrow_dataset(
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
        files = pa.table(self.delta(table).get_add_actions(flatten=True))
        if not files.num_rows:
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
        write_deltalake(self.delta(table), _declared(table, rows), mode="append")

    def replace(self, table: Table, rows: Rows, where: str | None = None) -> None:
        """In one commit, swap the rows that match `where` (by default, all) for these."""
        # Every run first replaces the ledger, and there deltalake would panic.
        if self.location.is_local and (unfit := set(self.location.path) & set("[]|")):
            raise WarehouseError(
                f"Delta cannot write to {self.location}, because its path has {min(unfit)!r}. "
                "Rename that folder."
            )
        write_deltalake(
            self.delta(table), _declared(table, rows), mode="overwrite", predicate=where
        )

    def upsert(self, table: Table, rows: Rows) -> None:
        """In one commit, add these rows, replacing any that have the same key."""
        same_key = " AND ".join(f'(old."{k}" IS NOT DISTINCT FROM new."{k}")' for k in table.key)
        merge = self.delta(table).merge(
            _declared(table, rows), same_key, source_alias="new", target_alias="old"
        )
        merge.when_matched_update_all().when_not_matched_insert_all().execute()

    def delete(self, table: Table, where: str) -> None:
        self.delta(table).delete(where)


def _properties(table: Table) -> dict[str, str]:
    properties = {"delta.checkpointInterval": "20"}
    if "flow_id" in table.column_names:
        # Delta's log keeps each file's least and greatest values, where no erasure reaches them.
        harmless = [name for name in table.column_names if name in _STATISTICS_COLUMNS]
        properties["delta.dataSkippingStatsColumns"] = ",".join(harmless)
    return properties


def _declared(table: Table, rows: Rows) -> pa.Table:
    return table.conform(rows) if isinstance(rows, pa.Table) else table.from_rows(rows)
