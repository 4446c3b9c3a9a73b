"""On clean captures our meter agrees with NFStream's public interface."""

import json
import subprocess
import sys

from benchmarks.bulk_captures import WEB, write_capture
from tests.capture import wire

# In a process of its own, since NFStreamer forks and pins its caller to CPUs.
_NFSTREAMER = """
import json, sys
from nfstream import NFStreamer
fields = "src_ip src_port dst_ip dst_port protocol requested_server_name application_name \
splt_ps splt_direction src2dst_packets dst2src_packets bidirectional_first_seen_ms".split()
flows = NFStreamer(sys.argv[1:], accounting_mode=3, splt_analysis=255, n_dissections=20, n_meters=1)
print(json.dumps([{name: getattr(flow, name) for name in fields} for flow in flows]))
"""


def nfstreamer(path):
    command = [sys.executable, "-c", _NFSTREAMER, path]
    return json.loads(subprocess.run(command, check=True, capture_output=True, timeout=120).stdout)


def test_clean_traffic_gives_the_flows_that_nfstreamer_gives(tmp_path):
    write_capture(tmp_path / "web.pcap", WEB, flows=500, seed=3)

    ours = [
        (
            *map(flow.get, ("client", "client_port", "server_ip", "server_port", "protocol")),
            *map(flow.get, ("server_name", "dpi_protocol", "client_packets", "server_packets")),
            flow["sizes"],
            round(flow["start_time"].timestamp() * 10**6) // 1000,
        )
        for flow in wire.read(tmp_path / "web.pcap").flows
    ]

    theirs = [
        (
            wire.PSEUDONYMS.of_address(flow["src_ip"], "default"),
            *map(flow.get, ("src_port", "dst_ip", "dst_port", "protocol", "requested_server_name")),
            *map(flow.get, ("application_name", "src2dst_packets", "dst2src_packets")),
            [
                -size if from_server else size
                for size, from_server in zip(flow["splt_ps"], flow["splt_direction"], strict=True)
                if size > 0
            ][:32],
            flow["bidirectional_first_seen_ms"],
        )
        for flow in nfstreamer(tmp_path / "web.pcap")
    ]
    assert len(ours) == 500
    assert sorted(ours) == sorted(theirs)
