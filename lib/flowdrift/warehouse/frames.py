"""Spark's reads and writes of the warehouse. Each write is one Delta commit."""

import re
from collections.abc import Collection
from datetime import date

from delta.tables import DeltaTable
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from flowdrift.files.location import Location
from flowdrift.tables.declaration import Table
from flowdrift.warehouse.store import Warehouse, on_days


class Frames:
    def __init__(self, spark: SparkSession, warehouse: Warehouse) -> None:
        self._spark = spark
        self._warehouse = warehouse

    def _path(self, table: Table) -> str:
        return str(self._warehouse.location_of(table))

    def read(self, table: Table, days: Collection[date] | None = None) -> DataFrame:
        """Days are found by deltalake, since Spark takes seconds to replay a table's log."""
        if days is None:
            return self._spark.read.format("delta").load(self._path(table))
        files = [file for _, _, file in self._warehouse.files_of_days(table, days)]
        reader = self._spark.read.schema(table.spark_schema).option("basePath", self._path(table))
        return reader.parquet(*map(_not_a_pattern, files)).select(table.column_names)

    def append(self, table: Table, rows: DataFrame) -> None:
        _declared(table, rows).write.format("delta").mode("append").save(self._path(table))

    def replace(self, table: Table, rows: DataFrame, where: str) -> None:
        """Swap all rows that match `where` for these, which must match it too."""
        writer = _declared(table, rows).write.format("delta").mode("overwrite")
        writer.option("replaceWhere", where).save(self._path(table))

    def upsert(self, table: Table, rows: DataFrame, days: Collection[date]) -> None:
        """Add rows of these days, replacing any that have the same key."""
        same_key = [f"old.{name} = new.{name}" for name in (*table.key, "day")]
        condition = " AND ".join([f"old.{on_days(days)}", *same_key])
        merge = self.delta(table).alias("old").merge(_declared(table, rows).alias("new"), condition)
        merge.whenMatchedUpdateAll().whenNotMatchedInsertAll().execute()

    def delta(self, table: Table) -> DeltaTable:
        return DeltaTable.forPath(self._spark, self._path(table))


def _not_a_pattern(file: Location) -> str:
    return re.sub(r"[][{}*?\\]", r"\\\g<0>", str(file))


def _declared(table: Table, rows: DataFrame) -> DataFrame:
    return rows.select(*(F.col(c.name).cast(c.type) for c in table.columns))
