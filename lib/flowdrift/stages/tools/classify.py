"""`classify`: each flow of some captures with the serving model's answer."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from flowdrift.capture.accounts import Capture
from flowdrift.capture.local import FLOW_ROWS
from flowdrift.errors import SettingsError
from flowdrift.files.table_output import check_output, write_table
from flowdrift.model.model import Model
from flowdrift.model.scorer import SCORE_SCHEMA, Scorer
from flowdrift.settings import Settings
from flowdrift.settings.capture import Source
from flowdrift.stages.ingest.flows import read_captures
from flowdrift.stages.ingest.summary import describe_captures
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.warehouse.registry import Registry
from flowdrift.warehouse.store import Warehouse

_MOST_PRINTED = 20_000
_PRINTED = (
    *("start_time", "client_port", "server_ip", "server_port", "server_name", "packets"),
    *("label", "confidence", "unscorable"),
)


CLASSIFIED = pa.schema([*FLOW_ROWS, *(field.with_nullable(True) for field in SCORE_SCHEMA)])


class ServingClassifier:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        registry = Registry(Warehouse.open(settings.warehouse, time_zone=settings.time_zone))
        record = registry.require_serving()
        self.model_id = record.model_id
        self.classes = record.classes
        self._scorer = Scorer(Model.from_bytes(registry.weights(record)))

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


def run(settings: Settings, sources: Iterable[Source], out: Path | None) -> Outcome:
    if out:
        check_output(out)
    classifier = ServingClassifier(settings)
    captures, batches = classifier.classify_lazily(sources)
    outcome = describe_captures(captures)
    if out:
        count = write_table(CLASSIFIED, batches, out)
    else:
        printed, count = [], 0
        for batch in batches:
            printed.append(batch)
            if (count := count + batch.num_rows) > _MOST_PRINTED:
                raise SettingsError(
                    f"There are more than {_MOST_PRINTED:,} flows, too many to print. "
                    "Write them to a file with --out flows.csv."
                )
        flows = pa.Table.from_batches(printed, CLASSIFIED).sort_by("start_time")
        outcome.tables["flows"] = flows.select(_PRINTED).to_pylist()
    where = f", into {out}" if out else ""
    model = classifier.model_id
    outcome.lines.insert(0, f"Classified {counted(count, 'flow')} with model {model}{where}.")
    outcome.facts["model_id"] = model
    return outcome
