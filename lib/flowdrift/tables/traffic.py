"""Tables of what was seen on the wire."""

from flowdrift.tables.declaration import Column, Table

SEQUENCE_LENGTH = 32

FLOWS = Table(
    name="flows",
    comment="One row for each TCP or UDP flow.",
    columns=(
        Column("flow_id", "string", "Key in every table. Stable across reruns; hides addresses."),
        Column("sensor", "string", "The tap that saw the flow."),
        Column("day", "date", "Date of the first packet, in the warehouse's time zone."),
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
    ),
    key=("flow_id",),
    partition_by=("day",),
)

TABLES = (FLOWS,)
