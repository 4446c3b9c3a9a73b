"""Other meters take whoever sent a record's first packet for the client, even in mid-connection."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

IsSubscriber = Callable[[pa.ChunkedArray], np.ndarray]

_TCP, _UDP, _QUIC_PORT, _FIRST_USER_PORT = 6, 17, 443, 1024
_SMALLEST_QUIC_OPENING = 1200  # RFC 9000, 14.1
_SIDED = ("ip", "port", "packets", "bytes")


def settle_starts(flows: pa.Table, is_subscriber: IsSubscriber | None) -> pa.Table:
    """Set `saw_start`, and turn reversed flows round. On entry it says whether a SYN was seen."""

    def numbers(values: pa.ChunkedArray) -> np.ndarray:
        return values.to_numpy().astype(float)  # NULL is NaN, which fails every comparison

    source, target = numbers(flows["client_port"]), numbers(flows["server_port"])
    protocol = numbers(flows["protocol"])
    has_hello = flows["server_name"].is_valid().to_numpy()
    lacks_syn = (protocol != _UDP) & ~flows["saw_start"].fill_null(True).to_numpy()

    from_service = (source > 0) & (source < _FIRST_USER_PORT) & (target >= _FIRST_USER_PORT)
    to_service = target < _FIRST_USER_PORT
    looks_reversed = source < target
    if is_subscriber:
        ours, theirs = is_subscriber(flows["client_ip"]), is_subscriber(flows["server_ip"])
        looks_reversed = np.where(ours != theirs, theirs, looks_reversed)
    is_reversed = from_service | (lacks_syn & ~to_service & looks_reversed)

    sizes = flows["sizes"].combine_chunks()
    offsets, lengths = sizes.offsets.to_numpy() - sizes.offsets[0].as_py(), sizes.flatten()
    first = np.append(lengths, 0)[offsets[:-1]]
    is_mid_quic = (protocol == _UDP) & (target == _QUIC_PORT) & (first < _SMALLEST_QUIC_OPENING)
    lacks_start = lacks_syn | is_mid_quic | (is_reversed & (protocol != _TCP))

    columns = dict(zip(flows.column_names, flows.columns, strict=True))
    columns["saw_start"] = pa.array(has_hello | ~lacks_start)
    for name in _SIDED:
        client, server = flows[f"client_{name}"], flows[f"server_{name}"]
        columns[f"client_{name}"] = pc.if_else(is_reversed, server, client)
        columns[f"server_{name}"] = pc.if_else(is_reversed, client, server)
    signs = np.repeat(np.where(is_reversed, -1, 1).astype(np.int32), np.diff(offsets))
    columns["sizes"] = pa.ListArray.from_arrays(offsets, pc.multiply(lengths, signs))
    return pa.table(columns)
