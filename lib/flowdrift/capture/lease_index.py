"""Finds the leases that cover an address, a port and a time, for many at once."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

_PORT_BITS = 16
_TIME_BITS = 42  # milliseconds, up to the year 2109
_FOREVER = (1 << _TIME_BITS) - 1
_PORTION_ROWS = 1_000_000

Pairs = tuple[np.ndarray, np.ndarray]


def milliseconds(times: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """NULL is for ever."""
    microseconds = times.cast(pa.timestamp("us", "UTC")).cast(pa.int64()).fill_null(1 << 62)
    return np.clip(np.asarray(microseconds) // 1000, 0, _FOREVER)


class _Intervals:
    """Sorted by their start; both ends are included."""

    def __init__(self, starts: np.ndarray, ends: np.ndarray) -> None:
        self.starts, self._ends, self._reach = starts, ends, np.maximum.accumulate(ends)

    def around(self, points: np.ndarray) -> Pairs:
        """Each point's number with each interval that holds it."""
        asked = np.arange(len(points))
        at = np.searchsorted(self.starts, points, "right") - 1
        found = [(asked[:0], asked[:0])]
        while len(asked):  # one round, and one more for each overlap
            may_hold = (at >= 0) & (self._reach[at] >= points[asked])
            asked, at = asked[may_hold], at[may_hold]
            holds = self._ends[at] >= points[asked]
            found.append((asked[holds], at[holds]))
            at = at - 1
        return np.concatenate([a for a, _ in found]), np.concatenate([b for _, b in found])


class LeaseIndex:
    """Of rows of `subscriber_leases`, which results number as they were given.

    Leases of one address and port range form a block. With the address's or the block's number in
    the high bits, all port ranges lie on one line, and so do all spans of time. That leaves
    room for two million blocks.
    """

    def __init__(self, leases: pa.Table | pa.RecordBatch) -> None:
        self._addresses, rank = np.unique(np.asarray(leases["address"]), return_inverse=True)
        first, last = (np.asarray(leases[end]) for end in ("first_port", "last_port"))
        ranges, block = np.unique(
            (rank << _PORT_BITS | first) << _PORT_BITS | last, return_inverse=True
        )
        lows = ranges >> _PORT_BITS
        self._blocks = _Intervals(lows, lows & ~0xFFFF | ranges & 0xFFFF)
        starts = (block << _TIME_BITS) + milliseconds(leases["start_time"])
        ends = (block << _TIME_BITS) + milliseconds(leases["end_time"]) - 1
        self._rows = np.argsort(starts).astype(np.int32)
        self._spans = _Intervals(starts[self._rows], ends[self._rows])

    def covering(self, addresses: np.ndarray, ports: np.ndarray, times: np.ndarray) -> Pairs:
        """Each question's number with each lease that answers it."""
        rank = np.minimum(np.searchsorted(self._addresses, addresses), len(self._addresses) - 1)
        known = np.flatnonzero(self._addresses[rank] == addresses)
        asked, blocks = self._blocks.around(rank[known] << _PORT_BITS | ports[known])
        asked = known[asked]
        hits, spans = self._spans.around((blocks << _TIME_BITS) + times[asked])
        return asked[hits], self._rows[spans]

    def overlapping(self) -> Iterator[Pairs]:
        """Leases that share an address, a port and a moment. Each is also paired with itself."""
        later, earlier = self._blocks.around(self._blocks.starts)
        is_other = later != earlier
        sources = np.concatenate([later, earlier[is_other]])
        targets = np.concatenate([earlier, later[is_other]])
        edges = np.searchsorted(self._spans.starts >> _TIME_BITS, np.arange(len(later) + 1))
        counts = edges[sources + 1] - edges[sources]
        # In portions, as a block may overlap very many others.
        portions = np.flatnonzero(np.diff(counts.cumsum() // _PORTION_ROWS)) + 1
        for source, target, count in zip(
            *(np.split(values, portions) for values in (sources, targets, counts)), strict=True
        ):
            spans = np.repeat(edges[source] - count.cumsum() + count, count) + np.arange(
                count.sum()
            )
            moments = self._spans.starts[spans] & _FOREVER
            hits, others = self._spans.around((np.repeat(target, count) << _TIME_BITS) + moments)
            yield self._rows[spans[hits]], self._rows[others]
