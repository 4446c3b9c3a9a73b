"""The counts that `infer` stores, made in memory by the same SQL."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy import counting
from flowdrift.policy.witnesses import Evidence
from flowdrift.settings.drift import DriftSettings, InferSettings
from flowdrift.tables.classification import UNKNOWN


def confidence_counts(scored: pa.Table, infer: InferSettings) -> pa.Table:
    with _engine(scored) as run:
        return counting.count_confidence(run, infer)


def evidence_counts(scored: pa.Table, drift: DriftSettings, infer: InferSettings) -> Evidence:
    """Of rows like those of `predictions`. Where they have a `source`, `truth` is a known label."""
    days = {row["values"]: row["counts"] for row in pc.value_counts(scored["day"]).to_pylist()}
    labelled = "source" in scored.column_names
    with _engine(scored) as run:
        return Evidence(counting.count_evidence(run, infer, drift.bands, days, labelled=labelled))


@contextmanager
def _engine(scored: pa.Table) -> Iterator[counting.RunQuery]:
    clients = scored["client"].cast(pa.string()).combine_chunks().dictionary_encode()
    hashes = pa.array([zlib.crc32(c.encode()) for c in clients.dictionary.to_pylist()], pa.int64())
    with duckdb.connect() as database:
        database.register(
            "flows", scored.append_column("client_hash", hashes.take(clients.indices))
        )
        database.execute(f"""
            CREATE VIEW {counting.SCORED} AS
            SELECT COLUMNS(lambda name: name NOT IN ('label', 'model_id')), 'replayed' AS model_id,
                epoch_us(start_time) // 1000000 AS epoch, label = '{UNKNOWN}' AS is_unknown,
                next_labels[1] AS runner_up
            FROM flows
        """)
        if "source" in scored.column_names:
            database.execute(
                f"CREATE VIEW {counting.LABELLED} AS FROM {counting.SCORED} WHERE source NOT NULL"
            )
        yield lambda query: database.sql(query).to_arrow_table()
