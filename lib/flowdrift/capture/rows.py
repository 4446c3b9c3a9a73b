"""Stitches parcels of parts into Arrow batches of `flows` rows."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.capture.columns import addresses_of, metered_columns
from flowdrift.capture.kernels.engine import new_engine
from flowdrift.capture.kernels.identify import TEXT_BYTES
from flowdrift.capture.kernels.packing import INDEX, index_parts
from flowdrift.capture.kernels.parts import new_parts
from flowdrift.capture.kernels.stitch import Columns, new_columns, stitch
from flowdrift.capture.kernels.tracks import sort_out
from flowdrift.capture.note_layout import ANSWER, SHARED
from flowdrift.capture.notes import Notes
from flowdrift.capture.pieces import Kind, Parcel, Rules, whole_buckets
from flowdrift.errors import InputError
from flowdrift.policy.scorable import unscorable_reason
from flowdrift.tables.traffic import FLOWS

_MAX_GROUP_BYTES = 2**31 - 1
_BATCH_ROWS = 32_768
_SCHEMA = FLOWS.arrow_schema
_NO_ROWS = pa.RecordBatch.from_pylist([], _SCHEMA)


class Stitched(NamedTuple):
    flows: pa.RecordBatch
    replaced: pa.RecordBatch
    """Stored flows that have become part of those."""
    heirs: np.ndarray
    """For each of them, its row in `flows`."""
    unchanged: pa.RecordBatch
    """Stored flows that no new packet joined."""
    repeated_packets: int
    """Those that several captures hold, and that were counted once."""


def stitch_parcels(parcels: Iterable[Parcel], rules: Rules) -> Iterator[Stitched]:
    """Parcels must come grouped by sensor and bucket. Memory holds a few buckets at a time."""
    for sensor, group in whole_buckets(parcels):
        packed = bytearray().join(p.data for p in group if p.kind == Kind.PARTS)
        stored = [
            pa.ipc.read_record_batch(pa.py_buffer(parcel.data), _SCHEMA)
            for parcel in group
            if parcel.kind == Kind.STORED_ROWS
        ]
        hints = Notes.decode(parcel.data for parcel in group if parcel.kind == Kind.HINTS)
        group.clear()
        yield from _stitch(packed, pa.concat_batches([_NO_ROWS, *stored]), hints, sensor, rules)


def _stitch(
    packed: bytearray, stored: pa.RecordBatch, hints: Notes, sensor: str, rules: Rules
) -> Iterator[Stitched]:
    states = pa.ListArray.from_arrays([0, stored.num_rows], stored["meter_state"])
    packed += pc.binary_join(states, b"")[0].as_py() + bytes(TEXT_BYTES)
    if len(packed) > _MAX_GROUP_BYTES:
        raise InputError("One pair of endpoints has millions of connections. Read fewer files.")
    heap = np.frombuffer(packed, np.uint8)
    engine, (parts, payloads) = new_engine(), new_parts(2)
    index, order = _index(heap, parts, payloads)
    stored_rows = order - (len(index) - stored.num_rows)
    askers = _places(hints.records["part"], index["order"])
    hints, askers = hints.take(np.argsort(askers, kind="stable")), np.sort(askers)
    done = 0
    while done < len(index):
        out = new_columns(min(len(index) - done, _BATCH_ROWS))
        joined = np.full(len(index) - done, -1)
        count, used = stitch(
            heap, index[done:], rules.idle_us, rules.networks, parts, payloads, engine, out, joined
        )
        rows, is_joined = stored_rows[done : done + used], joined[:used] >= 0
        is_replaced = (rows >= 0) & is_joined
        replaced, heirs = stored.take(rows[is_replaced]), joined[:used][is_replaced]
        own = np.arange(*np.searchsorted(askers, [done, done + used]))
        own = own[is_joined[askers[own] - done]]
        flows = _Rows(out, count, replaced, heirs, hints.take(own), joined[askers[own] - done])
        yield Stitched(
            flows.batch(sensor, rules) if count else _NO_ROWS,
            replaced,
            heirs,
            stored.take(rows[(rows >= 0) & ~is_joined]),
            int(out.rows["repeated_packets"].sum()),
        )
        done += used


def _index(heap: np.ndarray, *scratch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The parts in the order in which they are stitched, and the number of each in the heap."""
    index = np.zeros(index_parts(heap[:-TEXT_BYTES], np.empty(0, INDEX)), INDEX)
    index_parts(heap[:-TEXT_BYTES], index)
    order = np.lexsort((index["order"], index["first"], index["hash"]))
    index = np.take(index, order)
    sort_out(heap, index, *scratch)
    if index["track"].any():
        by_track = np.lexsort((index["track"], index["hash"]))
        index, order = np.take(index, by_track), order[by_track]
    return index, order


def _places(wanted: np.ndarray, among: np.ndarray) -> np.ndarray:
    order = np.argsort(among if len(wanted) else among[:0])
    return order[np.searchsorted(among[order], wanted)]


class _Rows:
    """Completes the kernel's rows from stored flows and hints, which come in time order."""

    def __init__(
        self,
        out: Columns,
        count: int,
        replaced: pa.RecordBatch,
        heirs: np.ndarray,
        hints: Notes,
        hinted: np.ndarray,
    ) -> None:
        self._out, self._count, self._rows = out, count, out.rows[1 : count + 1]
        self._replaced, self._heirs, self._hints, self._hinted = replaced, heirs, hints, hinted

    def batch(self, sensor: str, rules: Rules) -> pa.RecordBatch:
        columns = metered_columns(self._out, self._count, sensor, rules.time_zone)
        # Labels, answers and totals know a flow by these two, so a late beginning moves neither.
        for name in ("flow_id", "day"):
            columns[name] = pc.coalesce(self._inherited(name), columns[name])
        name_before = pc.if_else(self._rows["has_hello"] != 0, self._inherited("server_name"), None)
        columns["server_name"] = pc.coalesce(columns["server_name"], name_before)
        realms = self._realms()
        columns |= self._inferred_names(columns["inferred_name"], realms != 0)
        clients, servers = addresses_of(self._out, self._count)
        columns |= rules.pseudonyms.hide(
            columns,
            clients,
            servers,
            sensor,
            realms=realms,
            from_subscriber=self._rows["from_home"] != 0,
        )
        # Nor does its subscriber change, unless the flow has turned round.
        port_before = self._inherited("client_port")
        is_as_before = pc.and_(
            pc.equal(port_before, columns["client_port"]),
            pc.not_equal(port_before, columns["server_port"]),
        )
        before = pc.if_else(is_as_before, self._inherited("client"), None)
        columns["client"] = pc.coalesce(before, columns["client"])
        columns["unscorable"] = unscorable_reason(pa.record_batch(columns))
        return pa.record_batch([columns[name] for name in _SCHEMA.names], schema=_SCHEMA)

    def _first_of_each(self, rows: np.ndarray, is_eligible: np.ndarray) -> pa.Array:
        """For each row, the first eligible place at which `rows` names it, or NULL."""
        places = np.full(self._count, -1)
        eligible = np.flatnonzero(is_eligible)
        named, firsts = np.unique(rows[eligible], return_index=True)
        places[named] = eligible[firsts]
        return pa.array(places, mask=places < 0)

    def _inherited(self, column: str) -> pa.Array:
        values = self._replaced[column]
        return values.take(self._first_of_each(self._heirs, np.asarray(values.is_valid())))

    def _realms(self) -> np.ndarray:
        hints = self._hints.records
        places = self._first_of_each(self._hinted, hints["kind"] == SHARED)
        realms = pa.array(np.ascontiguousarray(hints["context"])).take(places).fill_null(0)
        return np.where(realms.to_numpy() != 0, realms, self._rows["realm"])

    def _inferred_names(self, hosts: pa.Array, is_shared: np.ndarray) -> dict[str, pa.Array]:
        hints, rows = self._hints.records, self._hinted
        fits = (hints["kind"] == ANSWER) & (hints["side"] == self._rows["client_side"][rows])
        fits &= hints["time"] <= self._rows["start_time"][rows]
        fits &= ~is_shared[rows] | (hints["context"] == self._rows["server_context"][rows])
        looked_up = self._hints.names().take(self._first_of_each(rows, fits))
        name, source = self._inherited("inferred_name"), self._inherited("name_source")
        hosts = pc.coalesce(pc.if_else(pc.equal(source, "http"), name, None), hosts)
        looked_up = pc.coalesce(name, looked_up)
        by_dns = pc.if_else(looked_up.is_valid(), "dns", None)
        return {
            "inferred_name": pc.coalesce(hosts, looked_up),
            "name_source": pc.if_else(hosts.is_valid(), "http", by_dns),
        }
