"""`classify`: each flow of some captures with the serving model's answer."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.capture.accounts import Capture
from flowdrift.capture.local import FLOW_ROWS
from flowdrift.errors import SettingsError
from flowdrift.files.table_output import check_output, write_table
from flowdrift.model.model import Model
from flowdrift.model.scorer import SCORE_SCHEMA, Scorer
from flowdrift.policy.context.answers import FLOW_COLUMNS, answer, with_ranking, without_covers
from flowdrift.settings import Settings
from flowdrift.settings.capture import Source
from flowdrift.stages.ingest.flows import read_captures
from flowdrift.stages.ingest.summary import describe_captures
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.warehouse.registry import Registry
from flowdrift.warehouse.rule_sets import labeller
from flowdrift.warehouse.store import Warehouse

_MOST_PRINTED = 20_000
_PRINTED = (
    *("start_time", "client_port", "server_ip", "server_port", "server_name", "packets"),
    *("app", "app_source", "app_confidence", "by_context", "label", "confidence", "unscorable"),
)


_APP_SCHEMA = pa.schema(
    {
        "app": pa.string(),
        "app_source": pa.string(),
        "app_confidence": pa.float32(),
        "by_context": pa.bool_(),
    }
)
CLASSIFIED = pa.schema(
    [*FLOW_ROWS, *(field.with_nullable(True) for field in SCORE_SCHEMA), *_APP_SCHEMA]
)


class ServingClassifier:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        warehouse = Warehouse.open(settings.warehouse, time_zone=settings.time_zone)
        registry = Registry(warehouse)
        record = registry.require_serving()
        self.model_id = record.model_id
        self.classes = record.classes
        self._scorer = Scorer(Model.from_bytes(registry.weights(record)))
        self._labeller = labeller(warehouse, settings.label)

    def classify_lazily(
        self, sources: Iterable[Source]
    ) -> tuple[list[Capture], Iterator[pa.RecordBatch]]:
        """Each capture's `captures` row, and the classified flows a batch at a time."""
        metered = read_captures(self._settings, sources, needs_key=False)
        return metered.captures, self._in_context(map(self._with_scores, metered.batches()))

    def _in_context(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """A flow's neighbours may be in any batch, so only what context needs stays in memory."""
        with tempfile.TemporaryFile() as spool:
            needed, schema = [], pa.schema(f for f in CLASSIFIED if f not in list(_APP_SCHEMA))
            with pa.ipc.new_stream(spool, schema) as writer:
                for batch in batches:
                    writer.write_batch(batch.cast(schema))
                    needed.append(self._labelled(pa.table(batch)))
            if not needed:
                return
            apps, first = self._apps(pa.concat_tables(needed)), 0
            spool.seek(0)
            for batch in pa.ipc.open_stream(spool):
                own = apps.slice(first, len(batch))
                yield pa.record_batch([*batch.columns, *own.columns], schema=CLASSIFIED)
                first += len(batch)

    def _with_scores(self, flows: pa.RecordBatch) -> pa.RecordBatch:
        scorable = flows["unscorable"].is_null().to_numpy(zero_copy_only=False)
        scores = self._scorer.score(flows.filter(scorable))
        places = pa.array(scorable.cumsum() - 1, mask=~scorable)
        for name in scores.schema.names:
            flows = flows.append_column(name, scores[name].take(places))
        return flows

    def _labelled(self, flows: pa.Table) -> pa.Table:
        labels = self._labeller.labels_of(flows)
        needed = with_ranking(flows, self.classes).select([*FLOW_COLUMNS, "ranking"])
        return needed.append_column("known_label", labels)

    def _apps(self, flows: pa.Table) -> pa.RecordBatch:
        """As in the view `flow_apps`: a rule's label beats the answer in context."""
        cover_names = self._settings.label.cover_names
        answers = answer(without_covers(flows, cover_names), self.classes).columns()
        labels = flows["known_label"].combine_chunks()
        by_model = pc.if_else(answers["app"].is_valid(), "model", None)
        columns = [
            pc.coalesce(labels, answers["app"]),
            pc.if_else(labels.is_valid(), "rule", by_model),
            pc.if_else(labels.is_valid(), None, answers["confidence"]),
            pc.and_(labels.is_null(), answers["by_context"].fill_null(False)),
        ]
        return pa.record_batch(columns, schema=_APP_SCHEMA)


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
