"""`register`: the warehouse's tables and views, by name, in a Spark catalog."""

import re

from flowdrift.errors import SettingsError
from flowdrift.files.location import Location
from flowdrift.reporting.views import VIEWS
from flowdrift.stages.context import Context
from flowdrift.stages.outcome import Outcome
from flowdrift.tables import ALL_TABLES
from flowdrift.warehouse.store import Warehouse


def statements(warehouse: Warehouse, database: str) -> list[str]:
    """Spark SQL that can be run again. It drops no table, which could delete another's data."""
    if not re.fullmatch(r"[A-Za-z_]\w*", database, re.ASCII):
        raise SettingsError(f"--database is {database!r}; use letters, digits and underscores.")
    return [
        f"CREATE DATABASE IF NOT EXISTS `{database}`",
        f"USE `{database}`",
        *(
            f"CREATE TABLE IF NOT EXISTS {table.name} USING DELTA "
            f"LOCATION {_text(str(warehouse.location_of(table)))}"
            for table in ALL_TABLES
        ),
        *(
            f"CREATE OR REPLACE VIEW {view.name} COMMENT {_text(view.comment)} "
            f"AS {' '.join(view.query('spark').split())}"
            for view in VIEWS
        ),
    ]


def run(context: Context, database: str) -> Outcome:
    commands = statements(context.warehouse, database)
    spark = context.spark
    _require_no_other_warehouse(context, database)
    current = spark.catalog.currentDatabase()
    try:
        for statement in commands:
            spark.sql(statement)
    finally:
        spark.catalog.setCurrentDatabase(current)
    summary = f"Registered {len(ALL_TABLES)} tables and {len(VIEWS)} views in database {database}."
    return Outcome([summary, f"Try: spark-sql -e 'SELECT * FROM {database}.model_health'"])


def _require_no_other_warehouse(context: Context, database: str) -> None:
    for table in ALL_TABLES:
        name = f"`{database}`.{table.name}"
        if context.spark.catalog.tableExists(name):
            found = context.spark.sql(f"DESCRIBE DETAIL {name}").collect()[0]["location"]
            place = Location.parse(re.sub(r"^file:/+", "/", found))
            if place != context.warehouse.location_of(table):
                raise SettingsError(
                    f"The catalog already has {database}.{table.name}, at {place}. "
                    "Name another database with --database, or drop that one first."
                )


def _text(value: str) -> str:
    """A Spark string literal. The escape for $ keeps Spark from expanding ${...} in it."""
    escaped = value.replace("\\", "\\\\").replace("'", "\\'").replace("$", "\\u0024")
    return f"'{escaped}'"
