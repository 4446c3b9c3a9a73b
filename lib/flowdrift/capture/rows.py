"""Stitches parcels of parts into Arrow batches of `flows` rows."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.capture.kernels.engine import new_engine
from flowdrift.capture.kernels.identify import TEXT_BYTES
from flowdrift.capture.kernels.packing import INDEX, index_parts
from flowdrift.capture.kernels.parts import new_parts
from flowdrift.capture.kernels.stitch import ID_CHARACTERS, Columns, new_columns, stitch
from flowdrift.capture.pieces import STORED_ROWS, Parcel, Rules
from flowdrift.capture.pseudonyms import PACKED
from flowdrift.errors import InputError
from flowdrift.policy.scorable import unscorable_reason
from flowdrift.tables.traffic import FLOWS

_GROUP_BYTES = 32 << 20
_MAX_GROUP_BYTES = 2**31 - 1
_BATCH_ROWS = 32_768
_SCHEMA = FLOWS.arrow_schema
_NO_ROWS = pa.RecordBatch.from_pylist([], _SCHEMA)


class Stitched(NamedTuple):
    flows: pa.RecordBatch
    replaced: pa.RecordBatch
    """Stored flows that have become part of those."""
    unchanged: pa.RecordBatch
    """Stored flows that no new packet joined."""


def stitch_parcels(parcels: Iterable[Parcel], rules: Rules) -> Iterator[Stitched]:
    """Parcels must come grouped by sensor and bucket. Memory holds a few buckets at a time."""
    for sensor, own in groupby(parcels, lambda parcel: parcel.sensor):
        packed, stored, size = bytearray(), [_NO_ROWS], 0
        for _, bucket in groupby(own, lambda parcel: parcel.bucket):
            if size >= _GROUP_BYTES:
                yield from _stitch_group(packed, pa.concat_batches(stored), sensor, rules)
                packed, stored, size = bytearray(), [_NO_ROWS], 0
            for parcel in bucket:
                size += len(parcel.data)
                if parcel.piece == STORED_ROWS:
                    stored.append(pa.ipc.read_record_batch(pa.py_buffer(parcel.data), _SCHEMA))
                else:
                    packed += parcel.data
        yield from _stitch_group(packed, pa.concat_batches(stored), sensor, rules)


def _stitch_group(
    packed: bytearray, stored: pa.RecordBatch, sensor: str, rules: Rules
) -> Iterator[Stitched]:
    states = pa.ListArray.from_arrays([0, stored.num_rows], stored["meter_state"])
    packed += pc.binary_join(states, b"")[0].as_py() + bytes(TEXT_BYTES)
    if len(packed) > _MAX_GROUP_BYTES:
        raise InputError("One pair of endpoints has millions of connections. Read fewer files.")
    heap = np.frombuffer(packed, np.uint8)
    index = np.empty(index_parts(heap[:-TEXT_BYTES], np.empty(0, INDEX)), INDEX)
    index_parts(heap[:-TEXT_BYTES], index)
    order = np.lexsort((index["order"], index["first"], index["hash"]))
    index, stored_rows = index[order], order - (len(index) - stored.num_rows)
    engine, (parts, payloads) = new_engine(), new_parts(2)
    while len(index):
        out = new_columns(min(len(index), _BATCH_ROWS))
        is_written = np.zeros(len(index), bool)
        count, used = stitch(heap, index, rules.idle_us, parts, payloads, engine, out, is_written)
        rows, is_written = stored_rows[:used], is_written[:used]
        yield Stitched(
            _flows(out, count, sensor, rules) if count else _NO_ROWS,
            stored.take(rows[(rows >= 0) & is_written]),
            stored.take(rows[(rows >= 0) & ~is_written]),
        )
        index, stored_rows = index[used:], stored_rows[used:]


def _numbers(values: np.ndarray, kind: pa.DataType) -> pa.Array:
    values = np.ascontiguousarray(values, f"i{kind.bit_width // 8}")
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def _bytes(kind: pa.DataType, ends: np.ndarray, data: np.ndarray) -> pa.Array:
    """NULL where empty."""
    present = np.packbits(np.diff(ends) > 0, bitorder="little")
    buffers = [present, ends.astype(np.int32), data[: ends[-1]]]
    return pa.Array.from_buffers(kind, len(ends) - 1, [pa.py_buffer(part) for part in buffers])


def _flows(out: Columns, count: int, sensor: str, rules: Rules) -> pa.RecordBatch:
    ends, rows = out.rows[: count + 1], out.rows[1 : count + 1]
    columns = {
        name: _numbers(rows[name], _SCHEMA.field(name).type)
        for name in rows.dtype.names or ()
        if name in _SCHEMA.names and name != "saw_start"
    }
    for total in ("packets", "bytes"):
        columns[total] = _numbers(rows[f"client_{total}"] + rows[f"server_{total}"], pa.int64())
    offsets = _numbers(ends["sizes_end"], pa.int32())
    for name, values in (("sizes", out.sizes), ("gaps_ms", out.gaps_ms)):
        kind, size = _SCHEMA.field(name).type, int(ends["sizes_end"][-1])
        flat = pa.Array.from_buffers(kind.value_type, size, [None, pa.py_buffer(values[:size])])
        columns[name] = pa.ListArray.from_arrays(offsets, flat, kind)
    clients, servers = (
        pa.Array.from_buffers(PACKED, count, [None, pa.py_buffer(addresses)])
        for addresses in (out.clients, out.servers)
    )
    columns["client"], columns["server_ip"] = rules.pseudonyms.of_packed_flows(
        clients, servers, sensor
    )
    columns |= {
        "flow_id": _bytes(pa.string(), np.arange(count + 1) * ID_CHARACTERS, out.ids),
        "sensor": pa.repeat(pa.scalar(sensor, pa.string()), count),
        "day": columns["start_time"].cast(pa.timestamp("us", rules.time_zone)).cast(pa.date32()),
        "saw_start": _numbers(rows["saw_start"], pa.int8()).cast(pa.bool_()),
        "server_name": _bytes(pa.string(), ends["name_end"], out.names),
        "dpi_protocol": _bytes(pa.string(), ends["dpi_end"], out.dpi_protocols),
        "meter_state": _bytes(pa.binary(), ends["state_end"], out.states),
    }
    columns["unscorable"] = unscorable_reason(pa.record_batch(columns))
    return FLOWS.conform(pa.table(columns)).to_batches()[0]
