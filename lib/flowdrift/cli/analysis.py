"""Commands for analysts."""

import sys
from itertools import islice
from typing import Any

import click

from flowdrift.cli.options import Call, command
from flowdrift.cli.output import print_table
from flowdrift.stages.outcome import Outcome

_TABLE_ROWS = 1000


@command("sql", example='sql "SELECT * FROM traffic_by_app ORDER BY flows DESC LIMIT 10"')
@click.argument("query", required=False)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "csv", "json"]),
    default="table",
    help=f"A table shows {_TABLE_ROWS:,} rows at most; CSV and JSON show all.  [default: table]",
)
@click.option("--csv", "as_csv", is_flag=True, help="The same as --format csv.")
def sql(call: Call, query: str | None, output_format: str, as_csv: bool) -> Outcome:
    """Run a read-only query over the tables and views, or with no QUERY list them.

    The dialect is DuckDB's. A QUERY of - is read from standard input.
    """
    if query is None:
        return _relations()
    from flowdrift.reporting import query as engine
    from flowdrift.reporting import rows

    text = sys.stdin.read() if query == "-" else query
    with engine.query(call.reading().warehouse, text) as result:
        if call.as_json or output_format == "json":
            rows.write_as_json(result, sys.stdout.buffer)
        elif as_csv or output_format == "csv":
            rows.write_as_csv(result, sys.stdout.buffer)
        else:
            _print_rows(list(islice(rows.plain_rows(result), _TABLE_ROWS + 1)))
    sys.stdout.flush()
    return Outcome()


def _relations() -> Outcome:
    from flowdrift.reporting.views import VIEWS
    from flowdrift.tables import ALL_TABLES

    return Outcome(
        ['Run `flowdrift sql "DESCRIBE NAME"` to see the columns of one of these.'],
        tables={
            "views": [{"name": view.name, "holds": view.comment} for view in VIEWS],
            "tables": [{"name": table.name, "holds": table.comment} for table in ALL_TABLES],
        },
    )


def _print_rows(rows: list[dict[str, Any]]) -> None:
    def cell(value: Any) -> Any:
        # Three decimals would show a confidence of 0.9997 as 1.
        if isinstance(value, float):
            return f"{value:.6g}" if abs(value) < 1e5 else round(value)
        return value

    if not rows:
        print("No rows.")
        return
    print_table([{name: cell(value) for name, value in row.items()} for row in rows[:_TABLE_ROWS]])
    if len(rows) > _TABLE_ROWS:
        print(f"These are the first {_TABLE_ROWS:,} rows. --format csv or json gives all.")


@command("report", example="report --out drift.html")
@click.option("--out", metavar="FILE", help="Where to write it.  [default: WAREHOUSE/report.html]")
def report(call: Call, out: str | None) -> Outcome:
    """Write one HTML page on drift, traffic, the gate and capture quality. It works offline."""
    from flowdrift.stages.operate import report as stage

    return stage.run(call.reading(), out)


@command("register", example="register --database flowdrift")
@click.option("--database", default="flowdrift", show_default=True, help="Made if it is missing.")
@click.option("--print", "only_print", is_flag=True, help="Print the SQL, and start no Spark.")
def register(call: Call, database: str, only_print: bool) -> Outcome:
    """Register the tables and views in Spark's catalog, for spark-sql and JDBC users.

    The catalog is the Hive metastore that Spark is set up for, or else ./metastore_db.
    """
    from flowdrift.stages.tools import register as stage
    from flowdrift.warehouse import migrations

    if not only_print:
        lasting = {"spark.sql.catalogImplementation": "hive"}
        call.override("spark", conf=lasting | call.settings.spark.conf)
    context = call.reading()
    # A catalog's views last, so they must name the real columns and no stand-ins.
    if migrations.is_due(context.warehouse):
        with call.writing():
            pass
    if only_print:
        return Outcome([f"{line};" for line in stage.statements(context.warehouse, database)])
    return stage.run(context, database)
