"""Tells a broken tap from an app update: every class shifts at once, and so do its counters."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy.drift.classes import ClassVerdict
from flowdrift.policy.drift.state import DRIFTED, State
from flowdrift.policy.drift.witnesses import Witness

Counters = Mapping[str, int]
"""A sensor's numbers from `sensor_counts` and, where it has captures, `capture_quality`."""

_MIN_COUNT = 30
_LONG_PACKET = 600
_SHIFTED_SHARE = 0.6


@dataclass(frozen=True)
class _Sign:
    meaning: str
    part: str
    whole: str
    rise: float | None
    """The least rise of the share that counts. None for a share whose collapse is the sign."""
    may_be_unknown: bool = False
    """Older days lack the counter, and then nothing is known of its usual share."""


_SIGNS = (
    _Sign("packets cut by a snap length", "truncated_packets", "packets", 0.05),
    _Sign("flows seen in one direction only", "one_direction_flows", "payload_flows", 0.1),
    _Sign("flows with lost segments", "lossy_flows", "payload_flows", 0.1),
    _Sign("flows with merged segments", "merged_flows", "payload_flows", 0.1, may_be_unknown=True),
    _Sign("packets that joined no flow", "packets_skipped", "packets_read", 0.1),
    _Sign("flows whose start was missed", "no_start_flows", "flows", 0.1),
    _Sign("flows with payload one way only", "one_way_flows", "scored_flows", 0.2),
    _Sign("flows with a long packet", "long_packet_flows", "scored_flows", None),
)


def count_signs(flows: pa.RecordBatch) -> dict[str, Counters]:
    """For each sensor of these flows, the numbers of `sensor_counts`."""
    lengths = pc.list_value_length(flows["sizes"]).to_numpy()
    sizes, has_payload = pc.list_flatten(flows["sizes"]).to_numpy(), lengths > 0
    most, least = np.zeros((2, len(flows)), np.int64)
    starts = (lengths.cumsum() - lengths)[has_payload]
    most[has_payload] = np.maximum.reduceat(sizes, starts)
    least[has_payload] = np.minimum.reduceat(sizes, starts)
    scored = pc.is_null(flows["unscorable"]).to_numpy(zero_copy_only=False)
    signs = {
        "flows": np.ones(len(flows), bool),
        "scored_flows": scored,
        "no_start_flows": pc.is_in(flows["unscorable"], pa.array(["no_start"])),
        "one_way_flows": scored & ((most < 0) | (least > 0)),
        "long_packet_flows": scored & (np.maximum(most, -least) > _LONG_PACKET),
    }
    by_sensor = pa.table({"sensor": flows["sensor"], **signs}).group_by("sensor", use_threads=False)
    sums = by_sensor.aggregate([(name, "sum") for name in signs]).to_pylist()
    return {row["sensor"]: {name: row[f"{name}_sum"] for name in signs} for row in sums}


def add_up(rows: Iterable[Mapping[str, Any]]) -> Counters:
    counters: Counter[str] = Counter()
    for row in rows:
        counters.update({name: value for name, value in row.items() if isinstance(value, int)})
    return counters


def moved_counter(now: Counters, usual: Counters) -> str | None:
    """In words, the first counter that is far from its usual share."""
    for sign in _SIGNS:
        if now.get(sign.whole, 0) < _MIN_COUNT or (sign.may_be_unknown and sign.part not in usual):
            continue
        share = now.get(sign.part, 0) / now[sign.whole]
        before = usual.get(sign.part, 0) / max(usual.get(sign.whole, 0), 1)
        if sign.rise is None:
            moved = before >= 0.1 and share < before / 4
        else:
            moved = share >= before + sign.rise
        if moved:
            return f"{sign.meaning} went from {before:.0%} to {share:.0%}"
    return None


def everything_shifted(verdicts: Sequence[ClassVerdict], least_rise: float) -> bool:
    """Whether most classes got worse or vanished at this sensor, significantly or not."""

    def shifted(verdict: ClassVerdict) -> bool:
        rises = (f.size for f in verdict.findings.values() if f.witness is not Witness.SHARE)
        return verdict.state in DRIFTED or any(rise >= least_rise for rise in rises)

    known = [verdict for verdict in verdicts if verdict.known]
    judged = [verdict for verdict in known if verdict.state is not State.TOO_FEW_FLOWS]
    usually_seen = sum(verdict.findings[Witness.SHARE].before > 0 for verdict in known)
    if len(judged) <= usually_seen * (1 - _SHIFTED_SHARE):
        return True
    return sum(map(shifted, judged)) >= _SHIFTED_SHARE * len(judged)
