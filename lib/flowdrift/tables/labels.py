"""Tables of what is known of flows from outside the model."""

from flowdrift.tables.classification import UNKNOWN
from flowdrift.tables.declaration import Column, Table

LABEL_SOURCES = ("analyst", "gold", "rule")  # most trusted first
SHARED_SERVICES = "ads_and_analytics"
"""The app, and the category, of the advertising and analytics that many apps embed."""
NO_CATEGORY = "other"

LABELS = Table(
    name="labels",
    comment="One row for each flow and source of a label that the model did not make.",
    columns=(
        Column("flow_id", "string", "The labelled flow."),
        Column("day", "date", "The flow's day."),
        Column("label", "string", f"The application, or `{UNKNOWN}` for none of interest."),
        Column("source", "string", "analyst beats gold, which beats rule (the catalogue too)."),
        Column("rules_version", "string", "Digest of the name rules used.", nullable=True),
        Column(
            "given_at",
            "timestamp",
            "When a label file gave it; the flow's start for a rule or an imported column.",
        ),
        Column("from_queue", "boolean", "Asked for by the queue, and so no fair sample."),
        Column("held_out", "boolean", "Its client is kept out of all training, for evaluation."),
    ),
    key=("flow_id", "source"),
    partition_by=("day", "source"),
)

NAME_RULES = Table(
    name="name_rules",
    comment="One row for each rule of each set of server-name rules that has been in force.",
    columns=(
        Column("number", "int", "1 for the first set, then counting up. The highest is in force."),
        Column("rules_version", "string", "Digest of the set."),
        Column("name", "string", "A server name, or the end of one."),
        Column(
            "match",
            "string",
            "exact or suffix; cover for an ECH name that labels nothing; catalogue for the row "
            "whose name is the version of the catalogue in use.",
        ),
        Column("label", "string", "The application, for exact and suffix.", nullable=True),
    ),
    key=("number", "name", "match"),
)

APP_CATEGORIES = Table(
    name="app_categories",
    comment="One row for each app that a label has named.",
    columns=(
        Column("app", "string", "The application, spelled as in `labels`."),
        Column("category", "string", f"From the rules, else from the catalogue, or {NO_CATEGORY}."),
    ),
    key=("app",),
)

SUBSCRIBER_LEASES = Table(
    name="subscriber_leases",
    comment="One row for each row of the operator's subscriber maps: who held an address when.",
    columns=(
        Column("source", "string", "Digest of the path of the map's file."),
        Column("row", "bigint", "The row in that file, from 1 below the header."),
        Column("day", "date", "UTC date of end_time; 9999-12-31 while the lease is open."),
        Column("sensor", "string", "The one tap at which it holds; NULL for all.", nullable=True),
        Column("address", "bigint", "Keyed digest of the address or prefix."),
        Column("prefix_length", "int", "Among 128 bits, so 128 for one IPv4 address."),
        Column("first_port", "int", "Lowest port of the lease."),
        Column("last_port", "int", "Highest port of the lease."),
        Column("start_time", "timestamp", "When it began."),
        Column("end_time", "timestamp", "The first moment after it.", nullable=True),
        Column("client", "string", "Keyed pseudonym of the subscriber, as in `flows`."),
    ),
    key=("source", "row"),
    partition_by=("day", "source"),
)

TABLES = (LABELS, NAME_RULES, APP_CATEGORIES, SUBSCRIBER_LEASES)
