"""Which flows to take when there are more than a training may have.

Flows are drawn in units: a labelled flow alone, or a *visit*, which is one client's flows in one
period, so that a drawn flow keeps its neighbours. A unit's rank is its hash, from 0 to 1, times
the size of the rarest class in it. Low ranks go first, so every class gets about the same number
of flows until it has no more. transforms/draw.py ranks the same way in Spark.
"""

import zlib
from collections.abc import Collection, Iterable
from datetime import date
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

VISIT_SECONDS = 900
VISIT_FLOWS = 2000
"""A visit with more flows, such as a carrier's NAT has, is thinned to about this many."""
STEPS_PER_DOUBLING = 64
# CRC-32 is linear, so similar ids have related sums. An odd multiplier scatters them.
SCATTER = 1_540_483_477

Group = TypeVar("Group", date, str)


def uniform_hash(texts: Iterable[str]) -> np.ndarray:
    sums = np.fromiter((zlib.crc32(text.encode()) for text in texts), np.int64)
    return (sums * SCATTER % 2**32 + 1) / 2**32


def last_steps(flows_by_step: Iterable[tuple[Group, int, int]], cap: int) -> dict[Group, int]:
    """The last step of each group that fits under the cap, given (group, step, flows).

    Groups are taken from the greatest, so days from the newest.
    """
    steps: dict[Group, int] = {}
    by_step = sorted(flows_by_step, key=lambda row: row[1])
    for group, step, flows in sorted(by_step, key=lambda row: row[0], reverse=True):
        cap -= flows
        if cap < 0 and steps:
            break
        steps[group] = step
    return steps


def draw_labelled(labelled: pa.Table, cap: int, fresh_days: Collection[date] = ()) -> pa.Table:
    """At most `cap` flows, even over each label's fresh and old ones. An analyst's go first."""
    if labelled.num_rows <= cap:
        return labelled
    flows = labelled.select(["flow_id", "day", "label", "source"]).to_pandas()
    sizes = flows.groupby(["label", flows["day"].isin(fresh_days)])["label"].transform("size")
    ranks = uniform_hash(flows["flow_id"]) * sizes
    order = np.lexsort((flows["flow_id"], ranks, flows["source"] != "analyst"))
    return labelled.take(np.sort(order[:cap]))


def draw_visits(scored: pa.Table, cap: int) -> pa.Table:
    """Whole visits, of about `cap` flows in all, even over the column `likely`."""
    flows = scored.select(["flow_id", "day", "client", "likely"]).to_pandas()
    period = scored["start_time"].cast(pa.int64()).to_numpy() // (VISIT_SECONDS * 10**6)
    flows["visit"] = flows["client"].fillna(flows["flow_id"]) + "@" + pd.Series(period).astype(str)
    flows["class_flows"] = flows.groupby(["day", "likely"])["day"].transform("size")
    visits = flows.groupby(["day", "visit"])["class_flows"]
    ranks = uniform_hash(flows["visit"]) * visits.transform("min")
    flows["step"] = np.ceil(STEPS_PER_DOUBLING * np.log2(ranks))
    flows = flows[uniform_hash(flows["flow_id"]) * visits.transform("size") <= VISIT_FLOWS]
    counts = flows.groupby(["day", "step"]).size()
    steps = last_steps(((day, step, count) for (day, step), count in counts.items()), cap)
    return scored.take(flows.index[flows["step"] <= flows["day"].map(steps)].to_numpy())
