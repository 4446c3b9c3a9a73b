"""What the executors run for answers: read, join by flow, answer by client, write."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from deltalake.transaction import AddAction

from flowdrift.files.location import Location
from flowdrift.policy.context.answers import FLOW_COLUMNS, answer, answer_names, without_covers
from flowdrift.policy.context.counts import count_answers
from flowdrift.policy.context.ranking import RANKED_COLUMNS, packed
from flowdrift.policy.context.timeline import flags
from flowdrift.stages.answer.digests import digests
from flowdrift.tables.classification import ANSWERS, PREDICTIONS
from flowdrift.tables.declaration import Table
from flowdrift.tables.labels import LABEL_SOURCES, LABELS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.direct import TaskInput, write_file

_COLUMNS = {
    FLOWS.name: ["flow_id", *FLOW_COLUMNS, "bytes"],
    PREDICTIONS.name: ["flow_id", *RANKED_COLUMNS],
    LABELS.name: ["flow_id", "label", "from_queue", "held_out"],
}
KINDS = {FLOWS.name: FLOWS, PREDICTIONS.name: PREDICTIONS} | dict.fromkeys(LABEL_SOURCES, LABELS)
"""The rows that are joined, by name: two tables, and the labels of each source."""


@dataclass(frozen=True)
class Day:
    """What every task of one day needs to know."""

    day: date
    model_id: str
    classes: list[str]
    cover_names: tuple[str, ...]
    folder: Location


@dataclass(frozen=True)
class Answered:
    file: AddAction | None
    counts: pa.Table


def read(day: Day, kind: str, rows: TaskInput) -> pa.Table:
    """With the digest of `flow_id` as `key`, and no more text than the answers need."""
    table = KINDS[kind]
    columns = _COLUMNS[table.name]
    empty = pa.RecordBatch.from_pylist([], pa.schema(map(table.arrow_schema.field, columns)))
    batches = chain([empty], rows.batches(table, columns))
    return pa.Table.from_batches([_compact(day, table, batch) for batch in batches])


def _compact(day: Day, table: Table, rows: pa.RecordBatch) -> pa.RecordBatch:
    columns = {"key": digests(rows["flow_id"])}
    if table is PREDICTIONS:
        return pa.record_batch(columns | {"ranking": packed(rows, answer_names(day.classes))})
    if table is LABELS:
        is_sampled = pc.and_(rows["from_queue"], rows["held_out"])
        return pa.record_batch(columns | {"label": rows["label"], "is_sampled": is_sampled})
    rows = without_covers(rows, day.cover_names)
    columns |= {name: rows[name] for name in rows.column_names}
    hashed = {name: digests(rows[name]) for name in ("client", "server_ip", "server_name")}
    return pa.record_batch(columns | hashed)


def joined(day: Day, parts: Sequence[tuple[str, pa.Table]]) -> pa.Table:
    """Each flow with its `ranking`, its `known_label` and a fair sample's `sampled_label`."""

    def of_kind(kind: str) -> pa.Table:
        own = [rows for name, rows in parts if name == kind]
        return pa.concat_tables(own or [read(day, kind, TaskInput(day.day, []))])

    def matched(rows: pa.Table, column: str) -> pa.ChunkedArray:
        """In the order of the flows, with NULL where a flow has no row."""
        if rows["key"].equals(flows["key"]):
            return rows[column]
        return rows[column].take(pc.index_in(flows["key"], rows["key"].combine_chunks()))

    flows = of_kind(FLOWS.name)
    # Of equal keys the first is found, and the sources come most trusted first.
    labels, is_sampled = pa.concat_tables(map(of_kind, LABEL_SOURCES)), pc.field("is_sampled")
    return (
        flows.append_column("ranking", matched(of_kind(PREDICTIONS.name), "ranking"))
        .append_column("known_label", matched(labels.filter(~is_sampled), "label"))
        .append_column("sampled_label", matched(labels.filter(is_sampled), "label"))
    )


def answer_and_write(day: Day, flows: pa.Table) -> Answered:
    """Rows whose `is_copy` is set are only there as neighbours, and are another task's."""
    answers = answer(flows, day.classes)
    is_own = np.ones(len(flows), bool)
    if "is_copy" in flows.column_names:
        is_own = ~flags(flows["is_copy"])
    rows = pa.table({"flow_id": flows["flow_id"]} | answers.columns())
    rows = rows.filter(
        is_own & flags(rows["app"].is_valid()) & flags(flows["known_label"].is_null())
    )
    return Answered(
        write_file(day.folder, ANSWERS, day.day, _batches(rows)),
        count_answers(flows, answers, day.day, day.model_id, is_own),
    )


def _batches(rows: pa.Table) -> Iterator[pa.RecordBatch]:
    return filter(len, rows.combine_chunks().to_batches(1 << 20))
