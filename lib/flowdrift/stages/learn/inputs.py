"""Whether `train` or `evolve` has anything new to work on; answered with no Spark and no torch."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy.learning.material import learnable_classes
from flowdrift.stages.context import Context
from flowdrift.tables.classification import UNKNOWN
from flowdrift.tables.declaration import Table
from flowdrift.tables.labels import LABELS
from flowdrift.warehouse.registry import ModelRecord

_NONE_MISSING = "evolve classes"


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def revisions(context: Context, days: Iterable[date], *tables: Table) -> str:
    return digest(*(f"{day} {context.ledger.revision(day, *tables)}" for day in sorted(days)))


def label_revision(context: Context, day: date) -> int:
    """The run that last changed the day's labels."""
    return int(context.ledger.revision(day, LABELS).rpartition("@")[2])


def trained_in_run(context: Context, model: ModelRecord) -> int:
    """The last run that can have made the model: labels changed after it are new to the model."""
    since = f"serving={model.model_id}"
    trainings = [
        r for r in context.ledger.runs if r["stage"] in ("train", "evolve") and r["changes"]
    ]
    for run in trainings:
        if f'"{model.model_id}"' in run["counts"]:
            return run["run_id"]
    # Its run was killed before it could say so.
    return max((run["run_id"] for run in trainings if since not in run["inputs"]), default=0)


def missing_classes(
    context: Context, days: Collection[date], model: ModelRecord
) -> tuple[str, ...]:
    """Classes that the model lacks, and that have labels enough to learn from."""
    inputs = digest(revisions(context, days, LABELS), model.classes, context.settings.train)
    if context.ledger.is_current(_NONE_MISSING, None, inputs):
        return ()
    is_new = ~pc.field("label").isin(pa.array([*model.classes, UNKNOWN])) & ~pc.field("held_out")
    counts: Counter[str] = Counter()
    for batch in context.warehouse.dataset(LABELS, days).to_batches(["label"], filter=is_new):
        counts.update(
            {row["values"]: row["counts"] for row in batch["label"].value_counts().to_pylist()}
        )
    missing = learnable_classes(counts, context.settings.train.min_class_flows)
    if not missing:
        with context.ledger.attempt(_NONE_MISSING, {None: inputs}):
            pass  # noted, so that an idle night does not read all these labels again
    return missing
