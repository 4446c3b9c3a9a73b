"""The serving model from a notebook or a script. Nothing here starts a JVM or changes a table."""

import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from flowdrift.capture.accounts import Capture
from flowdrift.capture.local import FLOW_ROWS
from flowdrift.errors import InputError
from flowdrift.model.model import Model
from flowdrift.model.scorer import SCORE_SCHEMA, Scorer
from flowdrift.settings import Settings
from flowdrift.settings.capture import Source
from flowdrift.settings.loading import load_settings
from flowdrift.stages.flows import read_captures
from flowdrift.warehouse.registry import Registry
from flowdrift.warehouse.store import Warehouse

CLASSIFIED = pa.schema([*FLOW_ROWS, *(field.with_nullable(True) for field in SCORE_SCHEMA)])


class Classifier:
    """The model that serves in a warehouse at the time when this is made."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        registry = Registry(Warehouse.open(settings.warehouse, time_zone=settings.time_zone))
        record = registry.require_serving()
        self.model_id = record.model_id
        self.classes = record.classes
        self._scorer = Scorer(Model.from_bytes(registry.weights(record)))

    @classmethod
    def open(
        cls, warehouse: str | Path | None = None, config: str | Path | None = None
    ) -> "Classifier":
        """What is left out is found as the command line finds it."""
        config = config or os.environ.get("FLOWDRIFT_CONFIG")
        settings = load_settings(Path(config) if config else None)
        where = warehouse or os.environ.get("FLOWDRIFT_WAREHOUSE") or settings.warehouse
        return cls(settings.model_copy(update={"warehouse": str(where)}))

    def score(self, flows: object) -> pa.Table:
        """Answers for a pandas or Arrow table with `sizes` and, if known, `gaps_ms`; row by row."""
        table = pa.table(flows)
        if "sizes" not in table.column_names:
            raise InputError("The table has no `sizes` column. Add each flow's signed lengths.")
        return pa.table(self._scorer.score(table))

    def classify(self, *paths: str | Path) -> pa.Table:
        """The flows in captures, each with its answer; NULL where no model can judge the flow."""
        captures, batches = self.classify_lazily(Source(path=str(path)) for path in paths)
        for capture in captures:
            if capture["problem"]:
                warnings.warn(f"{capture['path']}: {capture['problem']}", stacklevel=2)
        return pa.Table.from_batches(batches, CLASSIFIED).sort_by("start_time")

    def classify_lazily(
        self, sources: Iterable[Source]
    ) -> tuple[list[Capture], Iterator[pa.RecordBatch]]:
        """Each capture's `captures` row, and the classified flows a batch at a time."""
        metered = read_captures(self._settings, sources)
        return metered.captures, map(self._with_answers, metered.batches())

    def _with_answers(self, flows: pa.RecordBatch) -> pa.RecordBatch:
        scorable = flows["unscorable"].is_null().to_numpy(zero_copy_only=False)
        answers = self._scorer.score(flows.filter(scorable))
        places = pa.array(scorable.cumsum() - 1, mask=~scorable)
        columns = [*flows.columns, *(column.take(places) for column in answers.columns)]
        return pa.record_batch(columns, schema=CLASSIFIED)
