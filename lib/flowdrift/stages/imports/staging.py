"""Imported flows wait in a folder of the warehouse, converted as a stream.

So executors need not see the files, and nothing reaches a table before every row has been checked.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowdrift.files.label_files import Spellings
from flowdrift.files.location import Location
from flowdrift.policy.calendar import latest_possible_day
from flowdrift.policy.scorable import unscorable_reason
from flowdrift.stages.context import Context
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.rule_sets import known_labels

log = logging.getLogger(__name__)

_STAGED = pa.schema(
    [
        *(field.with_nullable(True) for field in FLOWS.arrow_schema),
        pa.field("label", pa.string()),
        pa.field("file", pa.int32()),
        pa.field("whole_address", pa.string()),
    ]
)
_PROGRESS_EVERY = 2_000_000


@dataclass
class Staged:
    file: Location
    rows_by_day: Counter[date] = field(default_factory=Counter)
    sensors: set[str] = field(default_factory=set)
    with_id: int = 0
    labelled: int = 0
    other_protocols: int = 0
    set_aside: Counter[date] = field(default_factory=Counter)
    """Flows of days that are yet to come, or retired."""


def with_columns(rows: pa.Table, **columns: pa.Array) -> pa.Table:
    return pa.table({name: rows[name] for name in rows.column_names} | columns)


@contextmanager
def staging(context: Context, sources: Iterable[Iterable[pa.Table]]) -> Iterator[Staged]:
    """Each source is one file's batches, with a `label` column and no raw subscriber address."""
    folder = context.warehouse.location / "_staging/import"
    filesystem, path = folder.arrow
    filesystem.delete_dir_contents(path, missing_dir_ok=True)
    filesystem.create_dir(path)
    try:
        yield _write(context, sources, Staged(folder / "flows.parquet"))
    finally:
        with suppress(OSError):
            filesystem.delete_dir(path)


def _write(context: Context, sources: Iterable[Iterable[pa.Table]], staged: Staged) -> Staged:
    spellings = Spellings(known_labels(context.warehouse))
    local_time = pa.timestamp("us", context.warehouse.time_zone)
    retired = pa.array(context.staleness.closed_days(), pa.date32())
    is_unfit = (pc.field("day") > latest_possible_day()) | pc.field("day").isin(retired)
    filesystem, path = staged.file.arrow
    with pq.ParquetWriter(path, _STAGED, filesystem=filesystem) as writer:
        for number, batches in enumerate(sources):
            for batch in batches:
                flows = batch.filter(
                    pc.is_in(batch["protocol"], pa.array([6, 17, None], pa.int32()))
                )
                staged.other_protocols += batch.num_rows - flows.num_rows
                flows = with_columns(
                    flows,
                    day=pc.local_timestamp(flows["start_time"].cast(local_time)).cast(pa.date32()),
                    unscorable=unscorable_reason(flows),
                    label=spellings.of_all(flows["label"]),
                    file=pa.repeat(number, flows.num_rows),
                )
                staged.set_aside.update(_by_day(flows.filter(is_unfit)))
                flows = flows.filter(~is_unfit)
                absent = set(_STAGED.names) - set(flows.column_names)
                flows = with_columns(flows, **dict.fromkeys(absent, pa.nulls(flows.num_rows)))
                writer.write_table(flows.select(_STAGED.names).cast(_STAGED))
                _count(staged, flows)
    return staged


def _by_day(flows: pa.Table) -> dict[date, int]:
    # Arrow has later dates than Python, and a time in the wrong unit gives one.
    counts = pc.if_else(pc.less(flows["day"], date.max), flows["day"], date.max).value_counts()
    return {entry["values"]: entry["counts"] for entry in counts.to_pylist()}


def _count(staged: Staged, flows: pa.Table) -> None:
    before = staged.rows_by_day.total()
    staged.rows_by_day.update(_by_day(flows))
    staged.sensors.update(flows["sensor"].unique().to_pylist())
    staged.with_id += flows.num_rows - flows["flow_id"].null_count
    staged.labelled += flows.num_rows - flows["label"].null_count
    if (before + flows.num_rows) // _PROGRESS_EVERY > before // _PROGRESS_EVERY:
        log.info(f"Read {before + flows.num_rows:,} flows.")
