"""Tables of what was seen on the wire."""

from flowdrift.tables.declaration import Column, Table

SEQUENCE_LENGTH = 32

FLOWS = Table(
    name="flows",
    comment="One row for each TCP or UDP flow.",
    columns=(
        Column("flow_id", "string", "Key in every table. Stable across reruns; hides addresses."),
        Column("sensor", "string", "The tap that saw the flow."),
        Column(
            "day",
            "date",
            "Date of the first packet, in the warehouse's time zone. A late file does not move it.",
        ),
        Column("start_time", "timestamp", "First packet."),
        Column("end_time", "timestamp", "Last packet.", nullable=True),
        Column("client", "string", "Keyed pseudonym of the subscriber.", nullable=True),
        Column("client_port", "int", "Port of the side that opened the flow.", nullable=True),
        Column(
            "server_ip",
            "string",
            "Address of the side that answered; a pseudonym if it is a subscriber's.",
            nullable=True,
        ),
        Column("server_port", "int", "Port of the side that answered.", nullable=True),
        Column("protocol", "int", "IP protocol number: 6 is TCP, 17 is UDP.", nullable=True),
        Column("saw_start", "boolean", "Whether the capture holds the flow's beginning."),
        Column("server_name", "string", "TLS or QUIC server name, lower case.", nullable=True),
        Column("dpi_protocol", "string", "nDPI's name for it. No model sees it.", nullable=True),
        Column("packets", "bigint", "Packets in both directions.", nullable=True),
        Column("bytes", "bigint", "IP bytes in both directions.", nullable=True),
        Column("client_packets", "bigint", "Packets from the side that opened.", nullable=True),
        Column("client_bytes", "bigint", "IP bytes from the side that opened.", nullable=True),
        Column("server_packets", "bigint", "Packets from the side that answered.", nullable=True),
        Column("server_bytes", "bigint", "IP bytes from the side that answered.", nullable=True),
        Column(
            "sizes",
            "array<int>",
            f"Payload bytes of the first {SEQUENCE_LENGTH} packets that carry new payload; "
            "positive from the client, negative from the server.",
        ),
        Column("gaps_ms", "array<float>", "Milliseconds before each of those.", nullable=True),
        Column(
            "unscorable",
            "string",
            "Why no model judges the flow: no_start, no_payload or network_service. "
            "NULL for a flow that is scored.",
            nullable=True,
        ),
        Column(
            "truncated_packets",
            "bigint",
            "Packets of which the capture holds only the beginning.",
            nullable=True,
        ),
        Column(
            "lost_segments",
            "int",
            "Holes that uncaptured TCP segments left among the packets of `sizes`.",
            nullable=True,
        ),
        Column(
            "meter_state",
            "binary",
            "For `ingest` alone: the counters and sequence numbers with which it joins later "
            "packets to this flow. Holds no address, name or payload. NULL if imported.",
            nullable=True,
        ),
        Column(
            "inferred_name",
            "string",
            "HTTP's Host, or else the name that this client last looked up for the server's "
            "address. Lower case.",
            nullable=True,
        ),
        Column("name_source", "string", "Of `inferred_name`: http or dns.", nullable=True),
        Column("dpi_category", "string", "nDPI's category for `dpi_protocol`.", nullable=True),
        Column(
            "dpi_match",
            "string",
            "What `dpi_protocol` rests on: content (which includes names), address or port.",
            nullable=True,
        ),
    ),
    key=("flow_id",),
    partition_by=("day",),
)

FUTURE_FLOWS = Table(
    name="future_flows",
    comment="Flows that were dated in the future when they were ingested. No stage reads them.",
    columns=tuple(column for column in FLOWS.columns if column.name != "meter_state"),
    key=FLOWS.key,
    partition_by=FLOWS.partition_by,
)

SKIP_REASONS = {
    "not_ip": "Frames that hold no IP, such as ARP.",
    "other_protocol": "IP packets that are neither TCP nor UDP, such as ICMP and ESP.",
    "later_fragment": "IP fragments after the first. Their datagram counts once, in its flow.",
    "headers_cut": "Packets captured too short to show their ports and lengths.",
    "malformed": "Packets whose headers contradict themselves.",
    "too_deep": "Packets under more headers than the limit.",
    "unsupported_link": "Packets of a link type that cannot be read.",
    "no_time": "Packets with no time stamp, or an impossible one.",
}

CAPTURES = Table(
    name="captures",
    comment="One row for each capture, however often it was copied, renamed or compressed. "
    "packets = packets_in_flows + the skipped_ columns.",
    columns=(
        Column("capture_id", "string", "Digest of the sensor and the file's size, head and tail."),
        Column("sensor", "string", "The tap that wrote it."),
        Column("path", "string", "Where it was read."),
        Column("state", "string", "read, empty, damaged, refused, misdated, late or lost."),
        Column("problem", "string", "What is wrong, unless it is read or empty.", nullable=True),
        Column("file_bytes", "bigint", "Size of the file as stored."),
        Column("first_packet", "timestamp", "Earliest time stamp.", nullable=True),
        Column("last_packet", "timestamp", "Latest time stamp.", nullable=True),
        Column("packets", "bigint", "Whole packet records read."),
        Column(
            "packets_in_flows",
            "bigint",
            "Those that belong to a flow. One that two captures hold is in both rows.",
        ),
        *(Column(f"skipped_{name}", "bigint", text) for name, text in SKIP_REASONS.items()),
        Column("truncated_packets", "bigint", "Packets cut short by a snap length."),
        Column("damaged_bytes", "bigint", "Bytes that belong to no whole record."),
        Column(
            "table_overflows",
            "bigint",
            "Times that the meter's flow table filled; many in a flood. It costs no packets.",
        ),
        Column(
            "head_digests", "array<bigint>", "Digests of ever longer beginnings of the content."
        ),
        Column("packets_digest", "bigint", "Digest of all packets' times and lengths."),
        Column(
            "packet_marks",
            "array<bigint>",
            "Digests of a few packets, by which an overlap with another capture shows.",
            nullable=True,
        ),
        Column("mark_times", "array<bigint>", "Their microseconds since 1970.", nullable=True),
        Column(
            "damage_times",
            "array<timestamp>",
            "In pairs: the last packet before each damaged place, and the first after it.",
            nullable=True,
        ),
    ),
    key=("capture_id",),
)

CAPTURE_FILES = Table(
    name="capture_files",
    comment="One row for each file that `ingest` has looked at, so that it need not look again.",
    columns=(
        Column("sensor", "string", "The tap that it was read for."),
        Column("path", "string", "Where it lay."),
        Column("file_bytes", "bigint", "Its size then."),
        Column("modified", "timestamp", "Its modification time then.", nullable=True),
        Column("capture_id", "string", "What it held; NULL if it is no capture.", nullable=True),
    ),
    key=("sensor", "path"),
)

CAPTURE_QUALITY = Table(
    name="capture_quality",
    comment="One row for each sensor and day of ingested captures: how well the tap saw it.",
    columns=(
        Column("sensor", "string", "The tap."),
        Column("day", "date", "The day of the flows."),
        Column("flows", "bigint", "Flows metered from captures."),
        Column("payload_flows", "bigint", "Those with any payload; scans and floods have none."),
        Column("one_direction_flows", "bigint", "Payload flows with packets from one side only."),
        Column("no_start_flows", "bigint", "Payload flows whose beginning was not captured."),
        Column("lossy_flows", "bigint", "Payload flows with lost_segments above 0."),
        Column("one_packet_flows", "bigint", "Flows of a single packet: the mark of a flood."),
        Column("packets", "bigint", "Packets in the day's flows."),
        Column("truncated_packets", "bigint", "Those cut short by a snap length."),
        Column("packets_read", "bigint", "Packets in all captures that reach into the day."),
        Column("packets_skipped", "bigint", "Those that joined no flow, later fragments aside."),
        Column(
            "merged_flows",
            "bigint",
            "TCP flows with a size above 1,460: the mark of receive offload, or of jumbo frames.",
            nullable=True,
        ),
    ),
    key=("sensor", "day"),
)

TABLES = (FLOWS, FUTURE_FLOWS, CAPTURES, CAPTURE_FILES, CAPTURE_QUALITY)
