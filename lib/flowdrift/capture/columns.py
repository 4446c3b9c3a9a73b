"""Turns what the stitching kernel wrote into columns of `flows`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.capture.addresses import PACKED, distinct
from flowdrift.capture.kernels.engine import MATCHES
from flowdrift.capture.kernels.stitch import ID_CHARACTERS, Columns
from flowdrift.tables.traffic import FLOWS

_SCHEMA = FLOWS.arrow_schema
_NO_CATEGORY = "Unspecified"


def _numbers(values: np.ndarray, kind: pa.DataType) -> pa.Array:
    values = np.ascontiguousarray(values, f"i{kind.bit_width // 8}")
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def _bytes(kind: pa.DataType, ends: np.ndarray, data: np.ndarray) -> pa.Array:
    """NULL where empty."""
    present = np.packbits(np.diff(ends) > 0, bitorder="little")
    buffers = [present, ends.astype(np.int32), data[: ends[-1]]]
    return pa.Array.from_buffers(kind, len(ends) - 1, [pa.py_buffer(part) for part in buffers])


def _verdicts(verdicts: pa.Array) -> dict[str, pa.Array]:
    """A state of format 1 holds only the protocol."""
    found, rows = distinct(verdicts)
    fields = [f"{verdict}||".split("|") for verdict in found.to_pylist()]
    columns = {
        "dpi_protocol": [field[0] or None for field in fields],
        "dpi_category": [None if field[1] in ("", _NO_CATEGORY) else field[1] for field in fields],
        "dpi_match": [MATCHES.get(field[2]) for field in fields],
    }
    return {name: pa.array(values, pa.string()).take(rows) for name, values in columns.items()}


def addresses_of(out: Columns, count: int) -> tuple[pa.Array, ...]:
    """Of the clients, and of the servers."""
    return tuple(
        pa.Array.from_buffers(PACKED, count, [None, pa.py_buffer(addresses)])
        for addresses in (out.clients, out.servers)
    )


def metered_columns(out: Columns, count: int, sensor: str, time_zone: str) -> dict[str, pa.Array]:
    """What the packets alone tell. The names are not hidden yet; `inferred_name` is HTTP's."""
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
    names, has_hello = _bytes(pa.string(), ends["name_end"], out.names), rows["has_hello"] != 0
    return columns | {
        "flow_id": _bytes(pa.string(), np.arange(count + 1) * ID_CHARACTERS, out.ids),
        "sensor": pa.repeat(pa.scalar(sensor, pa.string()), count),
        "day": columns["start_time"].cast(pa.timestamp("us", time_zone)).cast(pa.date32()),
        "saw_start": pa.array(rows["saw_start"] != 0),
        "server_name": pc.if_else(has_hello, names, None),
        "inferred_name": pc.if_else(has_hello, None, names),
        "meter_state": _bytes(pa.binary(), ends["state_end"], out.states),
        **_verdicts(_bytes(pa.string(), ends["dpi_end"], out.dpi_protocols)),
    }
