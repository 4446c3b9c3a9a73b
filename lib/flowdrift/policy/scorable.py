"""Which flows a model can judge."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# DNS, DHCP, NTP, NetBIOS, SNMP, syslog, SSDP, mDNS and LLMNR: every app's look the same.
_SERVICE_PORTS = (53, 67, 68, 123, 137, 138, 161, 162, 514, 546, 547, 1900, 5353, 5355)
_LONGEST_SEGMENT = 1460
_TCP = 6


def unscorable_reason(flows: pa.Table | pa.RecordBatch) -> pa.Array | pa.ChunkedArray:
    """The `unscorable` column of these flows: NULL where a model can judge the flow."""
    ports = flows["server_port"]
    reasons = {
        "network_service": pc.is_in(ports, pa.array(_SERVICE_PORTS, ports.type)),
        "no_start": pc.invert(flows["saw_start"]),
        "no_payload": pc.equal(pc.list_value_length(flows["sizes"]), 0),
    }
    return pc.case_when(pc.make_struct(*reasons.values(), field_names=list(reasons)), *reasons)


def has_merged_segments(flows: pa.RecordBatch) -> pa.Array:
    """Whether a TCP flow has a payload that no Ethernet frame holds, as receive offload makes."""
    is_long = pc.greater(pc.abs(flows["sizes"].flatten()), _LONGEST_SEGMENT)
    has_long = np.zeros(flows.num_rows, bool)
    has_long[np.asarray(pc.list_parent_indices(flows["sizes"]).filter(is_long))] = True
    return pc.and_(has_long, pc.equal(flows["protocol"], _TCP))
