"""Which task each flow of a large day goes to: first by its id, then by its client and hour."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.policy.context.answers import NEIGHBOUR_SECONDS
from flowdrift.policy.context.timeline import numbers

_HOUR_US = 3600 * 10**6
_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Routes:
    """Context is fitted on a task's flows of one sensor, so each sensor has few tasks.

    A client's hours go to different ones, or a carrier's NAT would be one task's work.
    """

    tasks: int
    sensors: list[str]
    first_task: np.ndarray
    parts: np.ndarray

    @classmethod
    def of(cls, flows_by_sensor: Mapping[str, int], task_flows: int) -> "Routes":
        sensors, firsts, parts = sorted(flows_by_sensor), [], []
        tasks = room = 0
        for flows in map(flows_by_sensor.__getitem__, sensors):
            count = max(math.ceil(flows / task_flows), 1)
            if flows > room or not tasks:
                tasks, room = tasks + count, task_flows if count == 1 else 0
            room -= flows
            firsts.append(tasks - count)
            parts.append(count)
        return cls(tasks, sensors, np.array(firsts), np.array(parts, np.uint64))

    def by_flow(self, rows: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        return _split(rows, _mixed(rows["key"].to_numpy()) % np.uint64(self.tasks))

    def by_client(self, flows: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        """Flows at the edge of an hour also go to its neighbour's task, marked `is_copy`."""
        owners = pc.coalesce(flows["client"], flows["key"]).to_numpy()
        sensors = numbers(flows["sensor"], pa.array(self.sensors))
        times = flows["start_time"].cast(pa.int64()).to_numpy()

        def tasks_at(shift_s: int) -> np.ndarray:
            hours = ((times + shift_s * 10**6) // _HOUR_US).astype(np.uint64)
            mixed = _mixed(owners + hours)
            return self.first_task[sensors] + (mixed % self.parts[sensors]).astype(np.int64)

        own, reach = tasks_at(0), NEIGHBOUR_SECONDS + 1
        yield from _split(flows.append_column("is_copy", pa.repeat(False, len(flows))), own)
        for other in (tasks_at(-reach), tasks_at(reach)):
            edge = flows.filter(other != own)
            edge = edge.append_column("is_copy", pa.repeat(True, len(edge)))
            yield from _split(edge, other[other != own])


def _mixed(values: np.ndarray) -> np.ndarray:
    return values * _ODD >> np.uint64(32)


def _split(rows: pa.Table, tasks: np.ndarray) -> Iterator[tuple[int, pa.Table]]:
    tasks = tasks.astype(np.uint16 if tasks.max(initial=0) < 2**16 else np.int64)  # a radix sort
    ordered, counts = rows.take(np.argsort(tasks, kind="stable")), np.bincount(tasks)
    ends = counts.cumsum()
    for task in np.flatnonzero(counts).tolist():
        yield task, ordered[ends[task] - counts[task] : ends[task]]
