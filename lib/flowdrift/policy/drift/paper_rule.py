"""The paper's windowed multi-threshold accumulation (arXiv 2501.04246, section IV-A)."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from flowdrift.policy.drift.state import State
from flowdrift.settings.drift import DriftSettings


@dataclass(frozen=True)
class PaperWindow:
    label: str
    start: datetime
    end: datetime
    points: float
    flows: int
    state: State


def paper_windows(confidence_counts: pa.Table, settings: DriftSettings) -> Iterator[PaperWindow]:
    """Each class's windows over these counts, in order. Its last one may not have closed yet."""
    edge, flows = (confidence_counts[name].to_numpy() for name in ("confidence_from", "flows"))
    points = sum(band.points * (edge < band.below) for band in settings.bands) * flows
    series = ("slice_start", "points_sum", "flows_sum")
    slices = (
        confidence_counts.append_column("points", pa.array(points, pa.float64()))
        .group_by(["label", "slice_start"])
        .aggregate([("points", "sum"), ("flows", "sum")])
        .sort_by("slice_start")
        .group_by("label", use_threads=False)
        .aggregate([(name, "list") for name in series])
    )
    for i, label in enumerate(slices["label"].to_pylist()):
        starts, earned, seen = (slices[f"{name}_list"][i].values.to_numpy() for name in series)
        yield from _class_windows(label, starts, earned, seen, settings)


def _class_windows(
    label: str, starts: np.ndarray, points: np.ndarray, flows: np.ndarray, settings: DriftSettings
) -> Iterator[PaperWindow]:
    levels = settings.paper.class_levels.get(label, settings.paper.levels)
    length = timedelta(hours=settings.paper.window_hours)
    after = 0
    for first in np.flatnonzero(points):
        if first < after:
            continue
        after = int(np.searchsorted(starts, starts[first] + np.timedelta64(length)))
        total = float(points[first:after].sum())
        state = State.MILD if total >= levels.mild else State.STABLE
        start = starts[first].item().replace(tzinfo=UTC)
        yield PaperWindow(
            label,
            start,
            start + length,
            total,
            int(flows[first:after].sum()),
            State.SEVERE if total >= levels.severe else state,
        )
