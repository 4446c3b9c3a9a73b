"""Spark's reads and writes of the warehouse. Each write is one Delta commit."""

import re
from collections.abc import Collection
from datetime import date

from delta.tables import DeltaTable
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from flowdrift.files.location import Location
from flowdrift.tables.declaration import Table
from flowdrift.warehouse import commits
from flowdrift.warehouse.store import Warehouse, on_days


class Frames:
    def __init__(self, spark: SparkSession, warehouse: Warehouse) -> None:
        self._spark = spark
        self._warehouse = warehouse

    def _path(self, table: Table) -> str:
        return str(self._warehouse.location_of(table))

    def read(self, table: Table, days: Collection[date] | None = None) -> DataFrame:
        """Days are found by deltalake, since Spark takes seconds to replay a table's log."""
        if self._warehouse.delta_if_made(table) is None:
            return self._spark.createDataFrame([], table.spark_schema)
        if days is None:
            return _declared(table, self._spark.read.format("delta").load(self._path(table)))
        files = [file for _, _, file in self._warehouse.files_of_days(table, days)]
        reader = self._spark.read.schema(table.spark_schema).option("basePath", self._path(table))
        return reader.parquet(*map(_not_a_pattern, files)).select(table.column_names)

    def append(self, table: Table, rows: DataFrame) -> None:
        commits.write_frame(self._warehouse, table, _declared(table, rows), None)

    def replace(self, table: Table, rows: DataFrame, where: str) -> None:
        """Swap all rows that match `where` for these, which must match it too."""
        commits.write_frame(self._warehouse, table, _declared(table, rows), where)

    def upsert(self, table: Table, rows: DataFrame, days: Collection[date]) -> None:
        """Add rows of these days, replacing any that have the same key."""
        same_key = [f"old.{name} = new.{name}" for name in (*table.key, "day")]
        condition = " AND ".join([f"old.{on_days(days)}", *same_key])
        rows = _declared(table, rows)
        commits.merge_frame(self._warehouse, table, self.delta(table), rows, condition)

    def delete_matching(self, table: Table, keys: DataFrame) -> None:
        """Delete the rows that equal one of `keys` in its columns. No value enters Delta's log."""
        same = " AND ".join(f"old.{name} = new.{name}" for name in keys.columns)
        commits.merge_frame(self._warehouse, table, self.delta(table), keys, same, delete=True)

    def compact(self, table: Table) -> None:
        commits.compact(self._warehouse, table, in_spark=self.delta(table))

    def delta(self, table: Table) -> DeltaTable:
        return DeltaTable.forPath(self._spark, self._path(table))


def _not_a_pattern(file: Location) -> str:
    return re.sub(r"[][{}*?\\]", r"\\\g<0>", str(file))


def _declared(table: Table, rows: DataFrame) -> DataFrame:
    """In the declared order and types. A missing nullable column is NULL."""
    missing = {c.name for c in table.columns if c.nullable} - set(rows.columns)
    return rows.select(
        *(
            (F.lit(None) if c.name in missing else F.col(c.name)).cast(c.type).alias(c.name)
            for c in table.columns
        )
    )
