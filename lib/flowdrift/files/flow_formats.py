"""What the columns of other meters' exports mean in ours, as DuckDB expressions.

A format gives three parallel lists: `lengths` (signed payload bytes, where 0 is dropped later),
and either `gaps` before each packet or `times` of each, in milliseconds.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class FlowFormat:
    name: str
    signature: frozenset[str]
    """The columns that tell it from the others."""
    columns: Mapping[str, tuple[str, ...]]
    """Our column, and the headings that it may have here."""
    lists: Mapping[str, str]
    """`{x}` stands for the file's column x as a list of numbers, here and in `saw_syn`."""
    is_utc: bool = False
    """Whether times without a zone are UTC, and not the warehouse's own."""
    caveat: str = ""
    only_if: Mapping[str, str] = field(default_factory=dict)
    """A condition under which one of our columns means what ours does."""
    saw_syn: str = "NULL"
    """Whether a TCP record holds a SYN; NULL where the file does not tell."""


def _each(values: str, directions: str, signed: str) -> str:
    return f"list_transform(list_zip({values}, {directions}), lambda p: {signed})"


OWN_COLUMNS = (
    *("flow_id", "sensor", "start_time", "end_time", "client", "client_ip", "client_port"),
    *("server_ip", "server_port", "protocol", "saw_start", "server_name", "dpi_protocol"),
    *("inferred_name", "name_source", "dpi_category", "dpi_match"),
    *("packets", "bytes", "client_packets", "client_bytes", "server_packets", "server_bytes"),
    "label",
)

FLOWDRIFT = FlowFormat(
    "flowdrift",
    frozenset({"start_time", "sizes"}),
    {name: (name,) for name in OWN_COLUMNS},
    {"lengths": "{sizes}", "gaps": "{gaps_ms}"},
)

NFSTREAM = FlowFormat(
    "NFStream",
    frozenset({"bidirectional_first_seen_ms", "splt_ps", "splt_direction"}),
    {
        "start_time": ("bidirectional_first_seen_ms",),
        "end_time": ("bidirectional_last_seen_ms",),
        "client_ip": ("src_ip",),
        "client_port": ("src_port",),
        "server_ip": ("dst_ip",),
        "server_port": ("dst_port",),
        "protocol": ("protocol",),
        "server_name": ("requested_server_name",),
        "inferred_name": ("requested_server_name",),
        "dpi_protocol": ("application_name",),
        # Its byte counts follow accounting_mode, so they are payload and not IP bytes.
        "packets": ("bidirectional_packets",),
        "client_packets": ("src2dst_packets",),
        "server_packets": ("dst2src_packets",),
        "label": ("label",),
    },
    {
        # Unused slots hold -1, and direction 1 is from the server.
        "lengths": _each(
            "list_filter({splt_ps}, lambda x: x >= 0)",
            "list_filter({splt_direction}, lambda x: x >= 0)",
            "p[1] * (1 - 2 * p[2])",
        ),
        "gaps": "list_filter({splt_piat_ms}, lambda x: x >= 0)",
    },
    caveat="NFStream keeps retransmissions, and its empty packets use up slots, so these "
    "sequences may differ from those of `flowdrift ingest`.",
    # It fills the name from DNS, HTTP and DHCP too.
    only_if={
        "server_name": "regexp_matches(dpi_protocol, '^(D?TLS|QUIC)')",
        "inferred_name": "regexp_matches(dpi_protocol, '^HTTP')",
    },
    # Without statistical_analysis, a handshake shows as no payload up to the first answer.
    saw_syn="coalesce({bidirectional_syn_packets}[1] > 0, "
    "list_max({splt_ps}[: coalesce(list_position({splt_direction}, 1), 1)]) = 0)",
)

_CESNET_COLUMNS = {
    "start_time": ("time_first",),
    "end_time": ("time_last",),
    "client_ip": ("src_ip",),
    "client_port": ("src_port",),
    "server_ip": ("dst_ip",),
    "server_port": ("dst_port",),
    "protocol": ("protocol",),
    "server_name": ("tls_sni", "quic_sni"),
    "client_packets": ("packets",),
    "server_packets": ("packets_rev",),
    "client_bytes": ("bytes",),
    "server_bytes": ("bytes_rev",),
    "label": ("label", "app"),
}

IPFIXPROBE = FlowFormat(
    "ipfixprobe",
    frozenset({"time_first", "ppi_pkt_lengths", "ppi_pkt_directions"}),
    _CESNET_COLUMNS,
    {
        "lengths": _each("{ppi_pkt_lengths}", "{ppi_pkt_directions}", "p[1] * p[2]"),
        "times": "{ppi_pkt_times}",
    },
    is_utc=True,
    caveat="ipfixprobe lists 30 packets, and keeps retransmissions unless pstats has `skipdup`.",
    saw_syn="{tcp_flags}[1] % 4 >= 2 OR coalesce({tcp_flags_rev}[1] % 4 >= 2, false)",
)

DATAZOO = FlowFormat(
    "DataZoo",
    frozenset({"time_first", "ppi"}),
    _CESNET_COLUMNS,
    # PPI's rows are gaps, directions, sizes and, for TCP, push flags; zeros pad them.
    {"lengths": _each("{ppi}[3]", "{ppi}[2]", "p[1] * p[2]"), "gaps": "{ppi}[1]"},
    is_utc=True,
)

# What gives away a meter's log that holds only totals.
WITHOUT_LENGTHS = {
    "Zeek": r"id[._]orig_h",
    "Suricata": r"event_type.*(src|dest)_ip",
    "nfdump": r"\A\x0c\xa5|\bsa,da,sp,dp\b|Date (first seen|flow start)|src[46]_addr|firstSeen,",
    "NFStream without splt_analysis": r"bidirectional_first_seen_ms",
    "ipfixprobe without pstats": r"(?i)\btime_first\b.*\bsrc_port\b",
    "Argus": r"StartTime.*SrcAddr",
    "CICFlowMeter": r"Flow Duration.*Fwd P",
}

FORMATS = (FLOWDRIFT, NFSTREAM, IPFIXPROBE, DATAZOO)


def format_of(columns: set[str]) -> FlowFormat | None:
    return next((known for known in FORMATS if known.signature <= columns), None)
