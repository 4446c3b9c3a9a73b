"""`import`: flows that were metered elsewhere, to `flows` and `labels`.

The files are converted as a stream into a staging folder of the warehouse. So executors need
not see them, and nothing reaches a table before every row has been checked.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowdrift.capture.pseudonyms import PSEUDONYM_PATTERN, Pseudonyms
from flowdrift.errors import InputError
from flowdrift.files.flow_files import FlowFile
from flowdrift.files.label_files import Spellings
from flowdrift.files.location import Location
from flowdrift.policy.scorable import unscorable_reason
from flowdrift.stages.context import Context
from flowdrift.stages.label.spark import add_labels
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.key import open_pseudonyms
from flowdrift.warehouse.rule_sets import known_labels
from flowdrift.warehouse.sensors import remember_sensors

log = logging.getLogger(__name__)

STAGE = "import"
_STAGED = pa.schema(
    [
        *(field.with_nullable(True) for field in FLOWS.arrow_schema),
        pa.field("label", pa.string()),
        pa.field("file", pa.int32()),
    ]
)
_PROGRESS_EVERY = 2_000_000


@dataclass
class _Staged:
    rows_by_day: Counter[date] = field(default_factory=Counter)
    sensors: set[str] = field(default_factory=set)
    with_id: int = 0
    labelled: int = 0
    other_protocols: int = 0


def run(context: Context, files: Sequence[FlowFile], sensor: str) -> Outcome:
    pseudonyms = open_pseudonyms(context.warehouse.location, context.settings)
    zone = context.warehouse.time_zone
    sources = [_hide_subscribers(file, zone, sensor, pseudonyms) for file in files]
    outcome = add_flows(context, sources)
    outcome.lines += sorted({file.format.caveat for file in files} - {""})
    return outcome


def _hide_subscribers(
    file: FlowFile, time_zone: str, sensor: str, pseudonyms: Pseudonyms
) -> Iterator[pa.Table]:
    for batch in file.batches(time_zone):
        sensors = batch["sensor"].fill_null(sensor)
        for name in sensors.unique().to_pylist():
            flows = batch.filter(pc.equal(sensors, name))
            openers = pc.coalesce(flows["client"], flows["client_ip"])
            columns = dict(zip(flows.column_names, flows.columns, strict=True))
            hidden = pseudonyms.hide_texts(columns, openers, name)
            if file.holds_pseudonyms:
                for column in ("client", "server_ip"):
                    fresh = hidden[column]
                    is_pseudonym = pc.match_substring_regex(flows[column], PSEUDONYM_PATTERN)
                    hidden[column] = pc.if_else(is_pseudonym.fill_null(False), flows[column], fresh)
            yield with_columns(flows, sensor=pa.repeat(name, flows.num_rows), **hidden)


def with_columns(rows: pa.Table, **columns: pa.Array) -> pa.Table:
    return pa.table({name: rows[name] for name in rows.column_names} | columns)


def add_flows(context: Context, sources: Iterable[Iterable[pa.Table]]) -> Outcome:
    """Each source is one file's batches, with a `label` column and no raw subscriber address."""
    with _emptied(context.warehouse.location / "_staging" / STAGE) as folder:
        staged = _stage(context, sources, folder / "flows.parquet")
        if not staged.rows_by_day:
            raise InputError("The input holds no TCP or UDP flow. Check that it is the right one.")
        remember_sensors(context.warehouse, staged.sensors)
        added, labels = _commit(context, staged, folder)

    days = sorted(staged.rows_by_day)
    known = staged.rows_by_day.total() - added
    outcome = Outcome(
        [
            f"Imported {counted(added, 'flow')} and {counted(labels, 'label')} of "
            f"{counted(len(days), 'day')} ({days[0]} to {days[-1]})."
            + (f" {known:,} flows were there already." if known else "")
        ],
        facts={"flows_added": added, "flows_known": known, "labels_added": labels, "days": days},
    )
    if staged.other_protocols:
        outcome.lines.append(f"Left out {counted(staged.other_protocols, 'row')}: not TCP or UDP.")
    return outcome


@contextmanager
def _emptied(folder: Location) -> Iterator[Location]:
    filesystem, path = folder.arrow
    filesystem.delete_dir_contents(path, missing_dir_ok=True)
    filesystem.create_dir(path)
    try:
        yield folder
    finally:
        with suppress(OSError):
            filesystem.delete_dir(path)


def _stage(context: Context, sources: Iterable[Iterable[pa.Table]], file: Location) -> _Staged:
    staged = _Staged()
    spellings = Spellings(known_labels(context.warehouse))
    local_time = pa.timestamp("us", context.warehouse.time_zone)
    filesystem, path = file.arrow
    with pq.ParquetWriter(path, _STAGED, filesystem=filesystem) as writer:
        for number, batches in enumerate(sources):
            for batch in batches:
                flows = batch.filter(
                    pc.is_in(batch["protocol"], pa.array([6, 17, None], pa.int32()))
                )
                flows = with_columns(
                    flows,
                    day=pc.local_timestamp(flows["start_time"].cast(local_time)).cast(pa.date32()),
                    unscorable=unscorable_reason(flows),
                    label=spellings.of_all(flows["label"]),
                    file=pa.repeat(number, flows.num_rows),
                )
                absent = set(_STAGED.names) - set(flows.column_names)
                flows = with_columns(flows, **dict.fromkeys(absent, pa.nulls(flows.num_rows)))
                writer.write_table(flows.select(_STAGED.names).cast(_STAGED))
                _count(staged, flows, left_out=batch.num_rows - flows.num_rows)
    return staged


def _count(staged: _Staged, flows: pa.Table, left_out: int) -> None:
    before = staged.rows_by_day.total()
    for entry in flows["day"].value_counts().to_pylist():
        staged.rows_by_day[entry["values"]] += entry["counts"]
    staged.sensors.update(flows["sensor"].unique().to_pylist())
    staged.with_id += flows.num_rows - flows["flow_id"].null_count
    staged.labelled += flows.num_rows - flows["label"].null_count
    staged.other_protocols += left_out
    if (before + flows.num_rows) // _PROGRESS_EVERY > before // _PROGRESS_EVERY:
        log.info(f"Read {before + flows.num_rows:,} flows.")


def _commit(context: Context, staged: _Staged, folder: Location) -> tuple[int, int]:
    from pyspark.sql import functions as F

    from flowdrift.transforms.imports import identified
    from flowdrift.transforms.labels import as_labels

    days = list(staged.rows_by_day)
    flows = context.spark.read.parquet(str(folder / "flows.parquet"))
    # An id that we made holds the time, so only a file's own can clash with another day's.
    stored = context.frames.read(FLOWS, None if staged.with_id else days)
    flows = identified(flows, stored)

    clash = F.min(F.when(F.col("clashes"), F.col("flow_id")))
    summary = flows.groupBy("day").agg(F.count_if("is_new"), clash).collect()
    if taken := [flow_id for _, _, flow_id in summary if flow_id is not None]:
        raise InputError(
            f"The flow_id {min(taken)!r} belongs to two different flows, or has two labels. "
            "Make the ids unique, or remove the flow_id column. Nothing was imported."
        )
    new = {day: count for day, count, _ in summary if count}
    if new:
        with context.ledger.attempt(STAGE, new.keys(), [FLOWS]) as attempt:
            context.frames.append(FLOWS, flows.where("is_new"))
            attempt.counts.update({day: {"flows": count} for day, count in new.items()})
    labels = 0
    if staged.labelled:
        labels = add_labels(context, "import-labels", as_labels(flows, source="gold"), days)
    return sum(new.values()), labels
