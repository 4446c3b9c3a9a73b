"""Read-only SQL over a warehouse, with DuckDB and no JVM."""

import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import date

import duckdb
import pyarrow as pa

from flowdrift.errors import SettingsError
from flowdrift.reporting.views import VIEWS
from flowdrift.tables import ALL_TABLES
from flowdrift.warehouse.store import Warehouse

_READING = (duckdb.StatementType.SELECT,)
_BATCH_ROWS = 65_536


@contextmanager
def query(
    warehouse: Warehouse, sql: str, days: Collection[date] | None = None
) -> Iterator[pa.RecordBatchReader]:
    """The result of one query. With `days`, tables partitioned by day hold only those."""
    with tempfile.TemporaryDirectory() as spill, duckdb.connect() as database:
        try:
            _require_one_query(database, sql)
            names = _names_needed(sql)
            for table in ALL_TABLES:
                if table.name in names:
                    its_days = days if "day" in table.partition_by else None
                    database.register(table.name, warehouse.dataset(table, its_days))
            database.execute("SET temp_directory = ?", [spill])
            database.execute("""
                SET TimeZone = 'UTC'; SET enable_progress_bar = false;
                SET python_enable_replacements = false; SET autoinstall_known_extensions = false;
                SET enable_external_access = false; SET lock_configuration = true
            """)
            for view in VIEWS:
                if view.name in names:
                    database.execute(f"CREATE VIEW {view.name} AS {view.query('duckdb')}")
            result = database.sql(sql).to_arrow_reader(_BATCH_ROWS)
        except duckdb.Error as error:
            raise _query_error(error) from error
        yield pa.RecordBatchReader.from_batches(result.schema, _batches(result))


def _batches(result: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    try:
        yield from result
    except (OSError, pa.ArrowInvalid) as error:  # how a failure in a later row arrives
        raise _query_error(error) from error


def _query_error(error: Exception) -> SettingsError:
    return SettingsError(f"{error}\n`flowdrift sql` with no query lists the tables and views.")


def _require_one_query(database: duckdb.DuckDBPyConnection, sql: str) -> None:
    statements = database.extract_statements(sql)
    if len(statements) != 1 or statements[0].type not in _READING:
        raise SettingsError(
            "`flowdrift sql` is read-only, and takes one query: give it a single SELECT, "
            "DESCRIBE, SUMMARIZE or SHOW."
        )


def _names_needed(sql: str) -> set[str]:
    """Opening a table costs time, so only those that the query or its views mention are opened."""

    def words(text: str) -> set[str]:
        return set(re.findall(r"\w+", text.lower()))

    everything = {relation.name for relation in ALL_TABLES} | {view.name for view in VIEWS}
    sources = r"\b(?:from|join)\s+(\w+)"
    names = words(sql) & everything
    if not names or set(re.findall(sources, sql.lower())) - everything:
        return everything  # so that a listing is whole, and a misspelt name gets a suggestion
    for view in reversed(VIEWS):
        if view.name in names:
            names |= set(re.findall(sources, view.template.lower())) & everything
    return names
