# ruff: noqa: F811 (the imported fixture is named again as an argument)
import csv
import io
import json
import re
import subprocess
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from flowdrift.errors import SettingsError
from flowdrift.reporting.query import query
from flowdrift.reporting.rows import plain_rows
from flowdrift.reporting.views import VIEWS
from flowdrift.stages.tools import register
from flowdrift.tables import ALL_TABLES
from flowdrift.tables.labels import LABELS, NAME_RULES
from flowdrift.tables.traffic import CAPTURES
from tests.conftest import ROOT
from tests.snapshots import snapshot
from tests.stages.judged_warehouse import (
    CALM,
    UNLABELLED_NAME,
    flows_of,
    judged,  # noqa: F401
    labels_of,
    opened,
)

PAGE = (ROOT / "docs/sql.md").read_text()


def answer(context, sql):
    with query(context.warehouse, sql) as result:
        return list(plain_rows(result))


def add_captures(context, *spans):
    """Each span is a sensor with the first and last minute of a capture."""
    zeros = {c.name: 0 for c in CAPTURES.columns if c.type == "bigint"} | {"head_digests": []}
    rows = [
        zeros
        | {"capture_id": str(span), "sensor": span[0], "path": "a.pcap", "state": "read"}
        | {"first_packet": datetime(2025, 3, 1, 0, span[1], tzinfo=UTC)}
        | {"last_packet": datetime(2025, 3, 1, 0, span[2], tzinfo=UTC)}
        for span in spans
    ]
    context.warehouse.append(CAPTURES, rows)


def test_the_documented_queries_answer_alike_in_duckdb_and_in_sparks_catalog(
    judged, spark, tmp_path
):
    add_captures(judged, ("north", 0, 5), ("north", 30, 35))
    queries = re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL)
    assert len(queries) == 10
    register.run(judged, "documented")
    spark.catalog.setCurrentDatabase("documented")
    try:
        for sql in [*queries, "SELECT * FROM unlabelled_server_names"]:
            by_spark = list(plain_rows(spark.sql(sql).toArrow().to_reader()))
            assert by_spark, sql
            assert answer(judged, sql) == [pytest.approx(row, abs=0.0011) for row in by_spark], sql
        with pytest.raises(SettingsError, match=r"already has documented\.flows"):
            register.run(opened(tmp_path / "another"), "documented")
    finally:
        spark.catalog.setCurrentDatabase("default")
        spark.sql("DROP DATABASE documented CASCADE")


def test_the_page_names_every_view():
    assert all(f"| `{view.name}` |" in PAGE for view in VIEWS)


def test_spark_sql_reads_the_registered_names_and_the_rows_that_deltalake_reads(judged, tmp_path):
    folder = (tmp_path / "warehouse").rename(tmp_path / "it's ${here}")
    names = ("predictions", "evidence_counts", "drift_windows")
    selects = "".join(f"SELECT '{n}', to_json(struct(*)) FROM flowdrift.{n};" for n in names)

    def run(*command):
        return subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True)

    run("flowdrift", "register", "--warehouse", folder)
    lines = run("spark-sql", "-c", "spark.sql.shuffle.partitions=2", "-e", selects).stdout

    for table in ALL_TABLES:
        delta = DeltaTable(folder / table.name)
        assert delta.protocol().min_reader_version == 1
        if table.name in names:
            found = re.findall(rf"^{table.name}\t(.*)", lines, re.MULTILINE)
            # JSON shows instants to the millisecond only, and a float32 by its shortest digits.
            rounded = ("timestamp", "float", "array<float>")
            kept = [c.name for c in table.columns if c.type not in rounded]
            rows = plain_rows(pa.table(delta.to_pyarrow_dataset().to_table(kept)).to_reader())
            by_spark = [[json.loads(line).get(name) for name in kept] for line in found]
            assert by_spark
            assert sorted(by_spark, key=str) == sorted((list(r.values()) for r in rows), key=str)


def test_a_known_label_beats_the_prediction_and_each_flow_counts_once(judged):
    flows = list(flows_of(CALM))
    named = [flow for flow in flows if flow["server_name"] != UNLABELLED_NAME][:5]
    judged.warehouse.append(LABELS, labels_of(named, "analyst", label="mine"))
    judged.warehouse.append(LABELS, labels_of(named, "gold", label="theirs"))

    rows = answer(judged, f"SELECT * FROM traffic_by_app WHERE day = '{CALM}'")

    by_app = {row["app"]: row for row in rows}
    assert (by_app["mine"]["flows"], by_app["mine"]["labelled_flows"]) == (5, 5)
    assert "theirs" not in by_app
    assert sum(row["flows"] for row in rows) == len(flows)
    assert sum(row["bytes"] for row in rows) == sum(flow["bytes"] for flow in flows)


def test_gaps_are_between_captures_that_no_other_capture_covers(context):
    add_captures(context, ("a", 0, 30), ("a", 2, 3), ("a", 32, 35), ("a", 50, 55), ("b", 40, 41))

    gaps = answer(context, "SELECT sensor, minute(gap_start) AS start, minutes FROM ingest_gaps")

    assert gaps == [{"sensor": "a", "start": 35, "minutes": 15}]


def test_an_ech_cover_name_is_not_offered_for_a_rule(judged):
    assert len(answer(judged, "FROM unlabelled_server_names")) == 1
    cover = {"number": 1, "rules_version": "v", "name": UNLABELLED_NAME, "match": "cover"}
    judged.warehouse.append(NAME_RULES, [cover])

    assert answer(judged, "FROM unlabelled_server_names") == []


def test_each_format_keeps_names_as_text_and_numbers_whole(judged, cli):
    sql = "SELECT server_name, sum(flows) AS n, 0.9997::DOUBLE AS p, 'a'::BLOB AS b, -1 AS n "
    sql += "FROM unlabelled_server_names GROUP BY ALL"

    (as_json,) = cli("sql", sql, "--json").json
    _, as_csv = csv.reader(io.StringIO(cli("sql", sql, "--format", "csv").out))

    assert list(as_json.values()) == [UNLABELLED_NAME, as_json["n"], 0.9997, "61", -1]
    assert as_csv == [f"'{UNLABELLED_NAME}", str(as_json["n"]), "0.9997", "61", "-1"]
    assert re.search(rf"{re.escape(UNLABELLED_NAME)} +\d+ +0\.9997", cli("sql", sql).out)


def test_a_table_says_when_it_is_cut_short_and_csv_never_is(judged, cli):
    flows = answer(judged, "SELECT count(*) AS n FROM flows")[0]["n"]

    assert "first 1,000 rows" in cli("sql", "SELECT flow_id FROM flows").out
    assert len(cli("sql", "SELECT * FROM flows", "--csv").out.splitlines()) == flows + 1


@pytest.mark.parametrize(
    ("sql", "hint"),
    [
        ("DELETE FROM flows", "read-only"),
        ("COPY flows TO 'stolen.csv'", "read-only"),
        ("SELECT 1; DROP VIEW flows", "read-only"),
        ("SET enable_external_access = true", "read-only"),
        ("SELECT * FROM read_text('warehouse/warehouse.json')", "disabled"),
        ("SELECT * FROM class_helth", "class_health"),
        ("SELEKT 1", "syntax error"),
        ("SELECT CAST(flow_id AS INT) FROM flows", "Could not convert"),
    ],
)
def test_a_query_that_writes_or_is_wrong_is_refused_in_words(judged, cli, tmp_path, sql, hint):
    before = snapshot("warehouse")

    result = cli("sql", sql)

    assert (result.status, hint in result.err) == (2, True), result.err
    assert snapshot("warehouse") == before
    assert [path.name for path in tmp_path.iterdir()] == ["warehouse"]


def test_every_name_is_listed_and_can_be_read_in_an_empty_warehouse(context, cli):
    names = [relation.name for relation in (*ALL_TABLES, *VIEWS)]

    assert {row["name"] for row in cli("sql", "SHOW TABLES", "--json").json} == set(names)
    assert all(name in cli("sql").out for name in names[::5])
    assert [answer(context, f"FROM {name}") for name in names] == [[]] * len(names)
