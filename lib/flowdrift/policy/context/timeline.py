"""Sums over each flow's neighbours: the same client's other flows that start near it in time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from flowdrift.compiled import cached

NO_CLASS = -1
_ONE = 2**16  # sums are whole numbers, so that they do not depend on the order of the flows


def numbers(values: pa.Array | pa.ChunkedArray, names: pa.Array | None = None) -> np.ndarray:
    """Each value's place in `names`, by default the distinct values; -1 for NULL or no place."""
    if names is not None:
        return pc.index_in(values, names).fill_null(-1).to_numpy()
    whole = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    return whole.dictionary_encode().indices.fill_null(-1).to_numpy()


def flags(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return values.fill_null(False).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Timeline:
    """All clients on one line, too far apart to be each other's neighbours."""

    places: np.ndarray
    order: np.ndarray
    within: int

    @classmethod
    def of(cls, clients: np.ndarray, seconds: np.ndarray, within: int) -> "Timeline":
        """A flow whose client is below 0 has no neighbours."""
        owners = np.where(clients < 0, len(clients) + np.arange(len(clients)), clients)
        seconds = seconds - seconds.min()
        places = owners.astype(np.int64) * (seconds.max() + within + 1) + seconds
        return cls(places, np.argsort(places), within)

    def sums(
        self,
        keys: np.ndarray,
        values: np.ndarray | None,
        asked: np.ndarray,
        at: np.ndarray | None = None,
    ) -> np.ndarray:
        """[flow, column of asked]: the sum of its neighbours' `values` that have that key.

        `keys` and `values` have a row for each flow, and no values means ones. With the mask `at`,
        only those flows ask, and `asked` has a row for each of them.
        """
        keys, rows = keys.reshape(len(keys), -1).astype(np.int32, copy=False), len(asked)
        weights = np.full(keys.shape, _ONE, np.int32) if values is None else values * _ONE
        slots = np.arange(rows) if at is None else np.where(at, at.cumsum() - 1, -1)
        out = np.zeros((rows, asked.shape[1] if asked.ndim > 1 else 1), np.float32)
        _slide(
            self.places,
            self.order,
            self.within,
            keys,
            weights.astype(np.int32, copy=False).reshape(keys.shape),
            slots,
            np.ascontiguousarray(asked.reshape(out.shape), np.int32),
            np.zeros(max(keys.max(), asked.max(initial=0)) + 2, np.int64),
            out,
        )
        return out.reshape(asked.shape)

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum of each flow's neighbours' values, which are whole numbers."""
        running = np.concatenate([[0], values[self.order].cumsum()])
        totals = np.empty(len(values), running.dtype)
        totals[self.order] = running[self._ends[1]] - running[self._ends[0]]
        return totals - values

    @cached_property
    def _ends(self) -> tuple[np.ndarray, np.ndarray]:
        line = self.places[self.order]
        return line.searchsorted(line - self.within), line.searchsorted(line + self.within, "right")


@cached
@njit(nogil=True)
def _slide(
    places: np.ndarray,
    order: np.ndarray,
    within: int,
    keys: np.ndarray,
    weights: np.ndarray,
    slots: np.ndarray,
    asked: np.ndarray,
    totals: np.ndarray,
    out: np.ndarray,
) -> None:
    """The last of `totals` takes the key -1, and is never read."""
    first = last = 0
    for flow in order:
        slot = slots[flow]
        if slot < 0:
            continue
        while last < len(order) and places[order[last]] <= places[flow] + within:
            for k in range(keys.shape[1]):
                totals[keys[order[last], k]] += weights[order[last], k]
            last += 1
        while places[order[first]] < places[flow] - within:
            for k in range(keys.shape[1]):
                totals[keys[order[first], k]] -= weights[order[first], k]
            first += 1
        for k in range(keys.shape[1]):
            totals[keys[flow, k]] -= weights[flow, k]
        for k in range(asked.shape[1]):
            if asked[slot, k] >= 0:
                out[slot, k] = totals[asked[slot, k]] / _ONE
        for k in range(keys.shape[1]):
            totals[keys[flow, k]] += weights[flow, k]
