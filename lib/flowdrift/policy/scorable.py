"""Which flows a model can judge."""

import pyarrow as pa
import pyarrow.compute as pc

# DNS, DHCP, NTP, NetBIOS, SNMP, syslog, SSDP, mDNS and LLMNR: every app's look the same.
_SERVICE_PORTS = (53, 67, 68, 123, 137, 138, 161, 162, 514, 546, 547, 1900, 5353, 5355)


def unscorable_reason(flows: pa.Table | pa.RecordBatch) -> pa.Array | pa.ChunkedArray:
    """The `unscorable` column of these flows: NULL where a model can judge the flow."""
    ports = flows["server_port"]
    reasons = {
        "network_service": pc.is_in(ports, pa.array(_SERVICE_PORTS, ports.type)),
        "no_start": pc.invert(flows["saw_start"]),
        "no_payload": pc.equal(pc.list_value_length(flows["sizes"]), 0),
    }
    return pc.case_when(pc.make_struct(*reasons.values(), field_names=list(reasons)), *reasons)
