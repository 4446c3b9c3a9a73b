"""What the executors run for answers: read, join by flow, answer by client, write."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from deltalake.transaction import AddAction

from flowdrift.files.location import Location
from flowdrift.policy.context.answers import FLOW_COLUMNS, answer, without_covers
from flowdrift.policy.context.beliefs import RANKED_COLUMNS
from flowdrift.policy.context.counts import count_answers
from flowdrift.policy.context.timeline import flags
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


def _schema(table: Table) -> pa.Schema:
    return pa.schema(table.arrow_schema.field(name) for name in _COLUMNS[table.name])


def read(kind: str, rows: TaskInput) -> pa.Table:
    table = KINDS[kind]
    return pa.Table.from_batches(rows.batches(table, _COLUMNS[table.name]), _schema(table))


def joined(parts: Sequence[tuple[str, pa.Table]]) -> pa.Table:
    """Each flow with its prediction, its `known_label` and a fair sample's `sampled_label`."""

    def of_kind(kind: str) -> pa.Table:
        own = [rows for name, rows in parts if name == kind]
        return pa.concat_tables([_schema(KINDS[kind]).empty_table(), *own])

    def matched(rows: pa.Table) -> pa.Table:
        """These rows in the order of the flows, with NULL where a flow has none."""
        if not rows["flow_id"].equals(flows["flow_id"]):
            rows = rows.take(pc.index_in(flows["flow_id"], rows["flow_id"].combine_chunks()))
        return rows

    flows = of_kind(FLOWS.name)
    scores = matched(of_kind(PREDICTIONS.name))
    # Of equal ids the first is found, and the sources come most trusted first.
    labels = pa.concat_tables(map(of_kind, LABEL_SOURCES))
    is_sampled = pc.field("from_queue") & pc.field("held_out")
    columns = {name: scores[name] for name in RANKED_COLUMNS}
    for name, rows in (("known_label", ~is_sampled), ("sampled_label", is_sampled)):
        columns[name] = matched(labels.filter(rows).select(["flow_id", "label"]))["label"]
    return pa.table({name: flows[name] for name in flows.column_names} | columns)


def answer_and_write(day: Day, flows: pa.Table) -> Answered:
    """Rows whose `is_copy` is set are only there as neighbours, and are another task's."""
    answers = answer(without_covers(flows, day.cover_names), day.classes)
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
