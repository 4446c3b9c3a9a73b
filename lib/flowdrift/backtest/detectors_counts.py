"""The counts that `infer` stores, made in memory by the same SQL."""

import zlib

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy import counting
from flowdrift.policy.witnesses import Evidence
from flowdrift.settings.drift import DriftSettings, InferSettings
from flowdrift.tables.classification import UNKNOWN


def confidence_counts(scored: pa.Table, infer: InferSettings) -> pa.Table:
    with counting.in_memory(_countable(scored)) as run:
        return counting.count_confidence(run, infer)


def evidence_counts(scored: pa.Table, drift: DriftSettings, infer: InferSettings) -> Evidence:
    """Of rows like those of `predictions`. Where they have a `source`, `truth` is a known label."""
    days = {row["values"]: row["counts"] for row in pc.value_counts(scored["day"]).to_pylist()}
    labelled = "source" in scored.column_names
    with counting.in_memory(_countable(scored)) as run:
        return Evidence(counting.count_evidence(run, infer, drift.bands, days, labelled=labelled))


def _countable(scored: pa.Table) -> pa.Table:
    clients = scored["client"].cast(pa.string()).combine_chunks().dictionary_encode()
    hashes = pa.array([zlib.crc32(c.encode()) for c in clients.dictionary.to_pylist()], pa.int64())
    seconds = pc.floor_temporal(scored["start_time"], unit="second").cast(pa.timestamp("s", "UTC"))
    kept = ("day", "sensor", "best_label", "confidence", "truth", "source")
    return pa.table(
        {name: scored[name] for name in kept if name in scored.column_names}
        | {
            "model_id": pa.repeat("replayed", len(scored)),
            "epoch": seconds.cast(pa.int64()),
            "client_hash": hashes.take(clients.indices),
            "is_unknown": pc.equal(scored["label"], UNKNOWN),
            "runner_up": pc.list_element(scored["next_labels"], 0),
        }
    )
