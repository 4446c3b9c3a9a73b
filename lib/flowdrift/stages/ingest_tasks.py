"""What executors run for `ingest`. Rows are parcels, so the JVM never handles a single part."""

import pickle
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.capture.pieces import Parcel, Report, Rules
from flowdrift.tables.traffic import FLOWS

PARCELS = "piece long, sensor string, bucket long, data binary"
REPORT_BUCKET = -1

_PARCELS = pa.schema(
    {"piece": pa.int64(), "sensor": pa.string(), "bucket": pa.int64(), "data": pa.binary()}
)
_BATCH_BYTES = 8 << 20


def meter(pickled_task: bytes, rules: Rules) -> Iterator[pa.RecordBatch]:
    """Parcels, and among them each report, pickled, under REPORT_BUCKET."""
    from flowdrift.capture.meter import meter_task

    parcels: list[Parcel] = []
    size = 0
    for result in meter_task(pickle.loads(pickled_task), rules):
        if isinstance(result, Report):
            result = Parcel(result.piece, "", REPORT_BUCKET, pickle.dumps(result))
        if size >= _BATCH_BYTES:
            yield _as_batch(parcels)
            parcels, size = [], 0
        parcels.append(result)
        size += len(result.data)
    yield _as_batch(parcels)


def _as_batch(parcels: list[Parcel]) -> pa.RecordBatch:
    return pa.record_batch(list(map(list, zip(*parcels, strict=True))), schema=_PARCELS)


def stitch(batches: Iterable[pa.RecordBatch], rules: Rules) -> Iterator[pa.RecordBatch]:
    """Rows of `flows`. One with only `flow_id` and `day` withdraws a stored flow."""
    from flowdrift.capture.rows import stitch_parcels

    schema = pa.schema(field.with_nullable(True) for field in FLOWS.arrow_schema)
    parcels = (parcel for batch in batches for parcel in _runs(batch))
    for flows, withdrawn in stitch_parcels(parcels, rules):
        yield pa.record_batch(flows.columns, schema=schema)
        if withdrawn.num_rows:
            keys = dict(zip(withdrawn.schema.names, withdrawn.columns, strict=True))
            columns = [keys.get(f.name, pa.nulls(withdrawn.num_rows, f.type)) for f in schema]
            yield pa.record_batch(columns, schema=schema)


def _runs(batch: pa.RecordBatch) -> Iterator[Parcel]:
    """Neighbouring rows of one sensor and bucket as one parcel: stored flows come one to a row."""
    if not batch.num_rows:
        return
    sensors, buckets = batch["sensor"], batch["bucket"].to_numpy()
    changes = np.diff(buckets) | np.diff(sensors.dictionary_encode().indices.to_numpy())
    edges = [0, *(np.flatnonzero(changes) + 1), batch.num_rows]
    lists = pa.ListArray.from_arrays(pa.array(edges, pa.int32()), batch["data"])
    joined = pc.binary_join(lists, pa.scalar(b"", batch["data"].type))
    for start, data in zip(edges, joined, strict=False):
        yield Parcel(0, sensors[start].as_py(), int(buckets[start]), data.as_py())
