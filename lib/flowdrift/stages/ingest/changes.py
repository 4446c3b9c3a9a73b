"""What an ingest does to `flows`, day by day, and which flows it leaves out."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from deltalake.transaction import AddAction

from flowdrift.stages.ingest.quality import QualitySums
from flowdrift.stages.ingest.reach import StoredFile
from flowdrift.tables.traffic import FLOWS

_COUNTERS = (
    *("end_time", "packets", "bytes", "truncated_packets"),
    *("client_packets", "client_bytes", "server_packets", "server_bytes"),
)
_SUBSTANCE = [name for name in FLOWS.column_names if name not in (*_COUNTERS, "meter_state")]

FlowsBySensorAndDay = Counter[tuple[str, date]]


@dataclass
class Changes:
    """What tasks have prepared for the commit."""

    added: list[AddAction] = field(default_factory=list)
    removed: list[StoredFile] = field(default_factory=list)
    days: set[date] = field(default_factory=set)
    """Those whose flows differ afterwards."""
    stale_days: set[date] = field(default_factory=set)
    """Those of them that differ in more than counters, and so for rules and networks."""
    quality: QualitySums = field(default_factory=Counter)
    relabelled: list[dict[str, Any]] = field(default_factory=list)
    """For each labelled flow that has become part of another: old_id, old_day, flow_id, day."""
    future_files: list[AddAction] = field(default_factory=list)
    future: FlowsBySensorAndDay = field(default_factory=Counter)
    too_late: FlowsBySensorAndDay = field(default_factory=Counter)
    repeated_packets: int = 0
    unreadable: list[StoredFile] = field(default_factory=list)

    def include(self, other: "Changes") -> None:
        for name, more in vars(other).items():
            if isinstance(more, set | Counter):
                getattr(self, name).update(more)
            else:
                setattr(self, name, getattr(self, name) + more)

    def note_days(self, flows: pa.RecordBatch, replaced: pa.RecordBatch, heirs: np.ndarray) -> None:
        """`heirs` gives, for each replaced row, its row in `flows`."""
        is_new = np.ones(flows.num_rows, bool)
        is_new[heirs] = False
        after = flows.take(heirs)
        stale = _days(flows, is_new)
        for rows in (replaced, after):
            stale |= _days(rows, _differ(replaced, after, _SUBSTANCE))
        self.stale_days |= stale
        self.days |= stale | _days(after, _differ(replaced, after, list(_COUNTERS)))

    def note_labels(
        self, before: pa.RecordBatch, after: pa.RecordBatch, labelled: pa.Array
    ) -> None:
        is_gone = pc.not_equal(before["flow_id"], after["flow_id"])
        moves = pa.record_batch(
            {"old_id": before["flow_id"], "old_day": before["day"]}
            | {name: after[name] for name in ("flow_id", "day")}
        ).filter(is_gone)
        if moves.num_rows:
            self.relabelled += moves.filter(pc.is_in(moves["old_id"], labelled)).to_pylist()


def count_flows(flows: pa.RecordBatch) -> FlowsBySensorAndDay:
    counts = pa.table(flows).group_by(["sensor", "day"]).aggregate([([], "count_all")])
    return Counter({(row["sensor"], row["day"]): row["count_all"] for row in counts.to_pylist()})


def _days(flows: pa.RecordBatch, chosen: np.ndarray) -> set[date]:
    return set(flows["day"].filter(chosen).unique().to_pylist())


def _differ(before: pa.RecordBatch, after: pa.RecordBatch, columns: list[str]) -> np.ndarray:
    differs = np.zeros(before.num_rows, bool)
    for name in columns:
        old, new = before[name], after[name]
        if pa.types.is_list(old.type):
            are_as_long = ~_unequal(pc.list_value_length(old), pc.list_value_length(new))
            old, new = old.filter(are_as_long), new.filter(are_as_long)
            rows = np.asarray(pc.list_parent_indices(old))[_unequal(old.flatten(), new.flatten())]
            differs[np.flatnonzero(are_as_long)[rows]] = True
            differs |= ~are_as_long
        else:
            differs |= _unequal(old, new)
    return differs


def _unequal(old: pa.Array, new: pa.Array) -> np.ndarray:
    return np.asarray(pc.coalesce(pc.not_equal(old, new), pc.xor(old.is_null(), new.is_null())))
