"""Rows of `evidence_counts` added up into arrays, with one row for each class."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flowdrift.tables.drift import CLIENT_GROUPS

Numbers = NDArray[np.float64]


class Witness(StrEnum):
    LABELS = "labels"
    RULES = "rules"
    NEIGHBOURS = "neighbours"
    CONFIDENCE = "confidence"
    UNKNOWN = "unknown"
    SHARE = "share"  # has no rows of its own: it reads the flows of CONFIDENCE


@dataclass(frozen=True)
class GroupCounts:
    """Flows, and the doubt among them, by class (rows) and group of clients (columns)."""

    flows: Numbers
    doubt: Numbers

    @property
    def totals(self) -> Numbers:
        return self.flows.sum(axis=1)

    @property
    def rate(self) -> Numbers:
        """NaN for a class with no flows."""
        return self.doubt.sum(axis=1) / np.where(self.totals > 0, self.totals, np.nan)

    def pooled(self) -> "GroupCounts":
        """All classes as one."""
        return GroupCounts(
            self.flows.sum(axis=0, keepdims=True), self.doubt.sum(axis=0, keepdims=True)
        )


@dataclass(frozen=True)
class Evidence:
    """Any rows of `evidence_counts` or `reference_counts`: days and sensors simply add up."""

    rows: pa.Table
    weights: Mapping[str, float] | None = None
    """By sensor, for `tally`."""

    def where(self, condition: pc.Expression) -> "Evidence":
        return Evidence(self.rows.filter(condition).combine_chunks())

    def labels(self, witness: Witness) -> list[str]:
        return sorted(pc.unique(self._of(witness)["label"]).to_pylist())

    def tally(self, witness: Witness, labels: Sequence[str]) -> GroupCounts:
        wanted = pa.array(labels, pa.string())
        rows = self._of(witness, labels=wanted).select(["day", "sensor", "label", "flows", "doubt"])
        # A fixed order makes the floating-point sums repeat exactly.
        rows = rows.sort_by([("day", "ascending"), ("sensor", "ascending")])
        index = pc.index_in(rows["label"], wanted).to_numpy()
        sums = np.zeros((2, len(labels), CLIENT_GROUPS))
        weights = np.ones((len(rows), 1))
        if self.weights is not None:
            sensors = pc.index_in(rows["sensor"], pa.array(self.weights.keys(), pa.string()))
            known = np.array([*self.weights.values(), 0])
            weights[:, 0] = known[sensors.fill_null(-1).to_numpy()]
        for total, column in zip(sums, ("flows", "doubt"), strict=True):
            values = pc.list_flatten(rows[column]).to_numpy()
            np.add.at(total, index, values.reshape(-1, CLIENT_GROUPS) * weights)
        return GroupCounts(*sums)

    def flows_by_day_and_sensor(self) -> dict[tuple[date, str], int]:
        rows = self._of(Witness.CONFIDENCE)
        flows = pc.list_flatten(rows["flows"]).to_numpy().reshape(-1, CLIENT_GROUPS).sum(axis=1)
        table = pa.table({"day": rows["day"], "sensor": rows["sensor"], "flows": flows})
        sums = table.group_by(["day", "sensor"], use_threads=False).aggregate([("flows", "sum")])
        return {(row["day"], row["sensor"]): row["flows_sum"] for row in sums.to_pylist()}

    def flows_by_sensor(self) -> Counter[str]:
        flows: Counter[str] = Counter()
        for (_, sensor), count in sorted(self.flows_by_day_and_sensor().items()):
            flows[sensor] += count
        return flows

    def rivals(self, witness: Witness, label: str) -> Counter[str]:
        rows = self._of(witness, labels=pa.array([label]))
        rivals: Counter[str] = Counter()
        for row in rows.select(["rivals", "rival_flows"]).to_pylist():
            rivals.update(dict(zip(row["rivals"], row["rival_flows"], strict=True)))
        return rivals

    def _of(self, witness: Witness, labels: pa.Array | None = None) -> pa.Table:
        # A mask, since an expression costs milliseconds and a verdict asks dozens of times.
        keep = pc.equal(self.rows["witness"], str(witness))
        if labels is not None:
            keep = pc.and_(keep, pc.is_in(self.rows["label"], labels))
        return self.rows.filter(keep)
