"""The flows that one training works with. Their number is capped, whatever the traffic."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy.learning.holdout import HELD_OUT_ONE_IN, is_held_out
from flowdrift.tables.classification import UNKNOWN
from flowdrift.tables.traffic import FLOWS

FEWEST_HELD_OUT = 40
MAX_HELD_OUT = 50_000
"""The most labelled flows of held-out clients that are drawn, for fresh and for old days each."""

_FLOW = ("flow_id", "day", "client", "sizes", "gaps_ms")


def _schema(of_flows: tuple[str, ...], *texts: str) -> pa.Schema:
    fields = [FLOWS.arrow_schema.field(name).with_nullable(True) for name in of_flows]
    return pa.schema([*fields, *((name, pa.string()) for name in texts)])


LABELLED_SCHEMA = _schema(_FLOW, "label", "source")
RECENT_SCHEMA = _schema(
    (*_FLOW, "start_time", "server_ip", "server_name"), "label", "source"
).append(pa.field("held_out", pa.bool_()))


@dataclass(frozen=True, kw_only=True)
class Material:
    labelled: pa.Table
    """Labelled flows to train on. No client of these is held out."""
    held_out: pa.Table
    """Labelled flows of held-out clients, and of fair samples."""
    recent: pa.Table = field(default_factory=RECENT_SCHEMA.empty_table)
    """Whole visits of the newest days. `label` is NULL where nobody gave one.

    Those of held-out clients are for the gate alone. A cover name is NULL.
    """
    learned_days: tuple[date, ...] = ()
    """Days of `recent` that the serving model has seen. They only teach the background."""
    vanished_on: date | None = None
    """From this day on, strange flows may be a vanished app's, and do not teach `unknown`."""
    fresh_days: tuple[date, ...] = ()
    """Days after those that the serving model learned from."""
    has_new_labels: bool = True


def in_order(flows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Spark's rows come in any order, and a rerun must not depend on it."""
    return flows.select(schema.names).cast(schema).sort_by("flow_id")


def learnable_classes(flows_by_label: Mapping[str, int], fewest: int) -> tuple[str, ...]:
    enough = (name for name, flows in flows_by_label.items() if flows >= fewest)
    return tuple(sorted(name for name in enough if name != UNKNOWN))


def divide(labelled: pa.Table, held_out: pa.Table, fewest: int) -> tuple[pa.Table, pa.Table]:
    """Mend the split by client where labels come from so few clients that it fails, as in a lab.

    A class that only held-out clients have is trained on. If next to nothing is held out, a tenth
    of the flows is.
    """
    counts = Counter(held_out["label"].to_pylist())
    stranded = set(learnable_classes(counts, fewest)) - set(
        pc.unique(labelled["label"]).to_pylist()
    )
    moves = pc.is_in(held_out["label"], pa.array(sorted(stranded), pa.string()))
    labelled = pa.concat_tables([labelled, held_out.filter(moves)])
    held_out = held_out.filter(pc.invert(moves))
    if held_out.num_rows < FEWEST_HELD_OUT <= labelled.num_rows / HELD_OUT_ONE_IN:
        is_tenth = pa.array(map(is_held_out, labelled["flow_id"].to_pylist()), pa.bool_())
        moves = pc.and_(is_tenth, pc.not_equal(labelled["source"], "analyst"))
        held_out = pa.concat_tables([held_out, labelled.filter(moves)])
        labelled = labelled.filter(pc.invert(moves))
    return in_order(labelled, LABELLED_SCHEMA), in_order(held_out, LABELLED_SCHEMA)
