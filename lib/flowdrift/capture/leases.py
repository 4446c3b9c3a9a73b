"""The stored subscriber map, as a task consults it. It reads only the files that its flows need."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowdrift.capture.lease_index import LeaseIndex, milliseconds
from flowdrift.files.location import Location

_COLUMNS = ["address", "first_port", "last_port", "start_time", "end_time", "client"]
_INDEX_ROWS = 500_000
_CACHED_LEASES = 12_000_000


class LeaseFile(NamedTuple):
    location: Location
    first_ms: int
    last_ms: int


class Scope(NamedTuple):
    """What some leases have in common. The sensor is empty for those that hold at all."""

    sensor: str
    prefix_length: int


@dataclass(frozen=True)
class Leases:
    files: tuple[LeaseFile, ...]
    scopes: tuple[Scope, ...]

    def holders(
        self,
        sensor: str,
        digests_in: Callable[[Scope], np.ndarray],
        ports: pa.Array,
        times: pa.Array,
    ) -> tuple[pa.Array, np.ndarray]:
        """Who held each address and port, and whether anyone did. NULL where several claim it.

        The sensor's own leases come first, and then the longest prefix.
        """
        moments = milliseconds(times)
        # Port 0 lies only in the leases of a whole address.
        numbers = np.clip(np.asarray(ports.fill_null(0), np.int64), 0, 0xFFFF)
        holders, is_held = pa.nulls(len(moments), pa.string()), np.zeros(len(moments), bool)
        for scope in sorted((s for s in self.scopes if s.sensor in ("", sensor)), reverse=True):
            claims = pa.concat_tables(
                [_NO_CLAIMS, *self._claims(digests_in(scope), numbers, moments)]
            )
            agreed = claims.group_by("flow").aggregate([("client", "min"), ("client", "max")])
            low, high = agreed["client_min"], agreed["client_max"]
            places = pc.index_in(pa.arange(0, len(moments)), agreed["flow"].combine_chunks())
            found = pc.if_else(pc.equal(low, high), low, None).combine_chunks().take(places)
            holders = pc.if_else(is_held, holders, found)
            is_held = is_held | np.asarray(places.is_valid())
        return holders, is_held

    def _claims(
        self, addresses: np.ndarray, ports: np.ndarray, moments: np.ndarray
    ) -> Iterator[pa.Table]:
        for file in self.files:
            if not ((file.first_ms <= moments) & (moments <= file.last_ms)).any():
                continue
            for index, clients in _indexes(file.location):
                flows, leases = index.covering(addresses, ports, moments)
                yield pa.table([flows, clients.take(leases)], schema=_NO_CLAIMS.schema)


_NO_CLAIMS = pa.schema({"flow": pa.int64(), "client": pa.string()}).empty_table()
_cache: dict[Location, list[tuple[LeaseIndex, pa.Array]]] = {}


def _indexes(file: Location) -> list[tuple[LeaseIndex, pa.Array]]:
    """A worker keeps those that it used last. A table's files never change."""
    if (indexes := _cache.pop(file, None)) is None:
        filesystem, path = file.arrow
        with pq.ParquetFile(path, filesystem=filesystem, pre_buffer=False) as leases:
            batches = leases.iter_batches(_INDEX_ROWS, columns=_COLUMNS, use_threads=False)
            indexes = [(LeaseIndex(batch), batch["client"]) for batch in batches]
        held = [sum(len(clients) for _, clients in each) for each in (*_cache.values(), indexes)]
        while len(held) > 1 and sum(held) > _CACHED_LEASES:
            del _cache[next(iter(_cache))], held[0]
    _cache[file] = indexes
    return indexes
