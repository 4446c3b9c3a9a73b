"""What `infer` runs on the executors."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
from deltalake.transaction import AddAction
from pyspark import Broadcast, TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from flowdrift.files.location import Location
from flowdrift.policy.counts import queries as count_queries
from flowdrift.policy.drift.capture_fault import count_signs
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.direct import TaskInput, write_file

if TYPE_CHECKING:
    from flowdrift.model.scorer import Scorer

_COPIED = ("flow_id", "start_time", "sensor", "client")
_SCORED = ("sizes", "gaps_ms")
_COUNTED = (*_COPIED[1:], "model_id", "label", "best_label", "confidence", "next_labels")

# Spark reuses a Python worker, so this outlives a task. It holds one model at a time.
_scorers: dict[tuple[str, str], "Scorer"] = {}


@dataclass(frozen=True)
class ShippedModel:
    model_id: str
    """Made from the weights' digest, so it is safe to cache by."""
    weights: Broadcast[bytes]

    def predictions(self, flows: pa.RecordBatch) -> pa.RecordBatch:
        """The columns of `predictions`, but for `day`."""
        rows = self._scorer().score(flows)
        for name in _COPIED:
            rows = rows.append_column(name, flows[name])
        return rows.append_column("model_id", pa.repeat(self.model_id, len(flows)))

    def _scorer(self) -> "Scorer":
        # Imported here, so that only the executors load torch.
        from flowdrift.model.model import Model
        from flowdrift.model.scorer import Scorer

        key = (self.model_id, task_device())
        if key not in _scorers:
            _scorers.clear()
            _scorers[key] = Scorer(Model.from_bytes(self.weights.value), device=key[1])
        return _scorers[key]


@dataclass(frozen=True)
class Scanned:
    sensor_counts: list[dict[str, Any]]
    predictions: AddAction | None


def task_device() -> str:
    """The GPU that Spark gave this task, if any."""
    task = TaskContext.get()
    gpu = task.resources().get("gpu") if task else None
    return f"cuda:{gpu.addresses[0]}" if gpu else "cpu"


def scan(share: TaskInput, model: ShippedModel | None, predictions: Location) -> Scanned:
    """Count a share of `flows` by sensor and, given a model, write its predictions to a file."""
    counters: dict[str, Counter[str]] = defaultdict(Counter)

    def scored() -> Iterator[pa.RecordBatch]:
        for flows in share.batches(FLOWS, [*_COPIED, *_SCORED, "unscorable"]):
            for sensor, signs in count_signs(flows).items():
                counters[sensor].update(signs)
            if flows["unscorable"].null_count < len(flows):
                flows = flows.filter(pc.is_null(flows["unscorable"]))
            if model and len(flows):
                yield model.predictions(flows)

    file = write_file(predictions, PREDICTIONS, share.day, scored())
    return Scanned([{"day": share.day, "sensor": s, **c} for s, c in counters.items()], file)


def sum_up(share: TaskInput, queries: count_queries.Queries) -> count_queries.Sums:
    """The queries' results on a share of `predictions`."""
    parts = [
        count_queries.countable(pa.table(batch))
        for batch in share.batches(PREDICTIONS, _COUNTED)
        if len(batch)
    ]
    if not parts:
        return {}
    scored = pa.concat_tables(parts)
    scored = scored.append_column("day", pa.repeat(share.day, len(scored)))
    return count_queries.run_in_memory(queries, scored)


def scored_frame(flows: DataFrame, model: ShippedModel) -> DataFrame:
    """Predictions that are not stored, and have no `day`."""
    columns = [column for column in PREDICTIONS.columns if column.name != "day"]
    names = [column.name for column in columns]
    scorable = flows.where(F.col("unscorable").isNull()).select(*_COPIED, *_SCORED)
    return scorable.mapInArrow(
        lambda batches: (model.predictions(batch).select(names) for batch in batches),
        ", ".join(f"{column.name} {column.type}" for column in columns),
    )
