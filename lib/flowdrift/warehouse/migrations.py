"""Brings a warehouse, new or old, up to the declarations in `tables`.

Every step can be repeated, and the manifest is written last, so a kill anywhere is harmless.
Only Delta's logs change: old files stay as they are, and read as NULL in the columns they lack.
"""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

import pyarrow as pa

from flowdrift.files.location import Location
from flowdrift.settings import Settings
from flowdrift.tables import ALL_TABLES, FORMAT_VERSION
from flowdrift.tables.declaration import Table
from flowdrift.warehouse import commits, data_steps

if TYPE_CHECKING:
    from flowdrift.warehouse.store import Warehouse

MANIFEST = "warehouse.json"
_STATISTICS_COLUMNS = ("start_time", "end_time", "given_at", "sensor", "model_id", "label")


@dataclass(frozen=True)
class Manifest:
    format_version: int
    time_zone: str
    tables: dict[str, str] = field(default_factory=dict)
    """A digest of the declaration that each table was last brought up to. Empty in format 1."""

    @classmethod
    def read(cls, warehouse: Location) -> "Manifest":
        stored = json.loads((warehouse / MANIFEST).read_bytes())
        return cls(stored["format_version"], stored["time_zone"], stored.get("tables", {}))

    def outdated_tables(self) -> list[Table]:
        return [table for table in ALL_TABLES if self.tables.get(table.name) != _digest(table)]


def is_due(warehouse: "Warehouse") -> bool:
    manifest = Manifest.read(warehouse.location)
    return manifest.format_version < FORMAT_VERSION or bool(manifest.outdated_tables())


def upgrade(warehouse: "Warehouse", settings: Settings) -> None:
    """Call it under the lock, before any other write."""
    if not is_due(warehouse):
        return
    old = Manifest.read(warehouse.location)
    for table in old.outdated_tables():
        _declare(warehouse, table, is_new=table.name not in old.tables)
    for version in range(old.format_version + 1, FORMAT_VERSION + 1):
        for step in data_steps.TO_FORMAT.get(version, ()):
            step(warehouse, settings)
    _write_manifest(warehouse)


def create(warehouse: "Warehouse") -> None:
    for table in ALL_TABLES:
        _declare(warehouse, table, is_new=True)
    _write_manifest(warehouse)


def _write_manifest(warehouse: "Warehouse") -> None:
    tables = {table.name: _digest(table) for table in ALL_TABLES}
    manifest = asdict(Manifest(FORMAT_VERSION, warehouse.time_zone, tables))
    (warehouse.location / MANIFEST).write_bytes(json.dumps(manifest, indent=1).encode())


def _declare(warehouse: "Warehouse", table: Table, *, is_new: bool) -> None:
    declared = pa.schema(
        field.with_metadata({"comment": column.comment})
        for field, column in zip(table.arrow_schema, table.columns, strict=True)
    )
    if is_new:
        delta = commits.ensure_table(
            warehouse.location_of(table),
            declared,
            partition_by=list(table.partition_by),
            description=table.comment,
            configuration=properties(table),
        )
    else:
        delta = warehouse.delta(table)
    comments = {None: delta.metadata().description} | {
        field.name: field.metadata.get("comment") for field in delta.schema().fields
    }
    if missing := [field for field in declared if field.name not in comments]:
        commits.add_columns(warehouse, table, pa.schema(missing))
    for name, comment in [(None, table.comment), *((c.name, c.comment) for c in table.columns)]:
        if comments.get(name, comment) != comment:
            commits.set_comment(warehouse, table, name, comment)


def _digest(table: Table) -> str:
    return hashlib.sha256(json.dumps(asdict(table)).encode()).hexdigest()[:12]


def properties(table: Table) -> dict[str, str]:
    chosen = {"delta.checkpointInterval": "20"}
    if {"flow_id", "client"} & set(table.column_names):
        # Delta's log keeps each file's least and greatest values, where no erasure reaches them.
        harmless = [name for name in table.column_names if name in _STATISTICS_COLUMNS]
        chosen["delta.dataSkippingStatsColumns"] = ",".join(harmless)
    return chosen
