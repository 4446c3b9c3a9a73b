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

TABLES = (LABELS, NAME_RULES, APP_CATEGORIES)
