"""`drift-window` beside the start of Spark: python -m benchmarks.drift [--size small|large]

Each case is one day's job, as its own process, on the counts of synthetic predictions of 200
classes. DuckDB makes those counts with the SQL of `infer`, so that 100 million need not be stored.
"""

import tempfile
from datetime import date, timedelta
from pathlib import Path

import duckdb
import pyarrow as pa

from benchmarks.timing import BIN, JOBS, chosen_size, seconds, spark_baseline
from flowdrift.cli.output import print_table
from flowdrift.policy.counts import queries as count_queries
from flowdrift.policy.counts import rows as counting
from flowdrift.settings import Settings
from flowdrift.stages import drift_window
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.infer import state as infer_state
from flowdrift.tables.drift import (
    CONFIDENCE_COUNTS,
    DRIFT_WINDOWS,
    EVIDENCE_COUNTS,
    REFERENCE_COUNTS,
)
from flowdrift.warehouse.registry import Lineage
from flowdrift.warehouse.store import Warehouse

SIZES = {"small": (10_000_000, 30), "large": (100_000_000, 365)}  # flows of a day; days of history
USUAL_FLOWS = 1_000_000
CLASSES = [f"app{number}" for number in range(200)]
LEARNED = date(2025, 1, 1)


def counts_of(flows: int) -> tuple[pa.Table, pa.Table]:
    """Visits of 20 flows to one app each, of which one in eight is in doubt."""
    settings, database = Settings(), duckdb.connect()
    database.execute(f"""
        SET enable_progress_bar = false;
        CREATE VIEW {count_queries.SCORED} AS
        SELECT DATE '{LEARNED}' AS day, '' AS model_id, 'north' AS sensor,
            CAST(visit % 86400 AS BIGINT) AS epoch, CAST(visit >> 32 AS BIGINT) AS client_hash,
            names[CAST((CASE WHEN luck % 16 = 0 THEN luck ELSE visit END >> 20) % 200 AS INT) + 1]
                AS best_label,
            names[CAST((luck >> 40) % 200 AS INT) + 1] AS runner_up, luck % 64 = 0 AS is_unknown,
            CASE WHEN luck % 8 = 0 THEN (luck >> 8) % 1000 / 1000 ELSE 0.999 END AS confidence
        FROM (
            SELECT hash(range // 20, 1) AS visit, hash(range) AS luck, {CLASSES} AS names
            FROM range({flows})
        )
    """)

    queries = count_queries.confidence(settings.infer)
    queries |= count_queries.evidence(settings.infer, settings.drift.bands, {LEARNED: flows})
    sums = {name: database.sql(query).to_arrow_table() for name, query in queries.items()}
    return counting.confidence_rows(sums), counting.evidence_rows(sums, settings.drift.bands)


def make_warehouse(folder: Path, counts: tuple[pa.Table, pa.Table], history: int) -> date:
    """Counts for the day that is returned and for `history` days before it, which are judged."""
    context = Context(Settings(), Warehouse.open(folder, create=True))
    lineage = Lineage(
        parent_id=None, network="none", classes=CLASSES, first_day=LEARNED, last_day=LEARNED,
        sample_set="", samples=0, settings="{}", rules_version=None, verdict="first", reason="",
    )  # fmt: skip
    model_id = context.registry.register(b"no weights", lineage).model_id
    days = [LEARNED + timedelta(days=number + 1) for number in range(history + 1)]

    def stored(rows: pa.Table, day: date) -> pa.Table:
        rows = rows.drop_columns(["day", "model_id"]).append_column(
            "day", pa.repeat(day, len(rows))
        )
        return rows.append_column("model_id", pa.repeat(model_id, len(rows)))

    context.warehouse.append(REFERENCE_COUNTS, stored(counts[1], LEARNED))
    with context.staleness.attempt(infer_state.COUNT, days, infer_state.COUNT_BASIS) as attempt:
        for table, rows in zip((CONFIDENCE_COUNTS, EVIDENCE_COUNTS), counts, strict=True):
            for first in range(0, len(days), 31):
                month = [stored(rows, day) for day in days[first : first + 31]]
                context.warehouse.append(table, pa.concat_tables(month))
        attempt.counts.update({day: {"model_id": model_id} for day in days})
    drift_window.run(context, DayRange())
    return days[-1]


def main() -> None:
    many, history = chosen_size(__doc__, SIZES)
    usual = counts_of(USUAL_FLOWS)
    cases = [(USUAL_FLOWS, 7, usual), (many, 7, counts_of(many)), (USUAL_FLOWS, history, usual)]
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        for number, (flows, days, counts) in enumerate(cases):
            warehouse = folder / str(number)
            flags = ("--warehouse", warehouse, "--day", make_warehouse(warehouse, counts, days))
            rows.append(
                {
                    "flows a day": flows,
                    "days before": days,
                    "rows of counts a day": sum(map(len, counts)),
                    "flowdrift, s": seconds(BIN / "flowdrift", "drift-window", *flags),
                    "spark-submit, s": seconds(
                        BIN / "spark-submit", JOBS / "drift_window.py", *flags
                    ),
                }
            )
        start = spark_baseline(folder / "0" / DRIFT_WINDOWS.name)
    for row in rows:
        row["times the first"] = row["flowdrift, s"] / rows[0]["flowdrift, s"]
        row["spark-submit / baseline"] = row["spark-submit, s"] / start
    print(f"Baseline: spark-submit starts Spark and reads one Delta row in {start:.1f} s.")
    print_table(rows)


if __name__ == "__main__":
    main()
