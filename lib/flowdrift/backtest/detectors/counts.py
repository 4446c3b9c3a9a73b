"""The counts that `infer` stores, made in memory by the same SQL."""

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy.counts import queries as count_queries
from flowdrift.policy.counts import rows as counting
from flowdrift.policy.drift.witnesses import Evidence
from flowdrift.settings.drift import DriftSettings, InferSettings


def confidence_counts(scored: pa.Table, infer: InferSettings) -> pa.Table:
    return counting.confidence_rows(_sums(count_queries.confidence(infer), scored))


def evidence_counts(
    scored: pa.Table, drift: DriftSettings, infer: InferSettings, knows_background: bool = False
) -> Evidence:
    """Of rows like those of `predictions`. Where they have a `source`, `truth` is a known label."""
    days = {row["values"]: row["counts"] for row in pc.value_counts(scored["day"]).to_pylist()}
    queries = count_queries.evidence(infer, drift.bands, days, knows_background)
    if "source" in scored.column_names:
        queries |= count_queries.labels()
    return Evidence(counting.evidence_rows(_sums(queries, scored), drift.bands))


def _sums(queries: count_queries.Queries, scored: pa.Table) -> count_queries.Sums:
    if "model_id" not in scored.column_names:
        scored = scored.append_column("model_id", pa.repeat("replayed", len(scored)))
    return count_queries.run_in_memory(queries, count_queries.countable(scored))
