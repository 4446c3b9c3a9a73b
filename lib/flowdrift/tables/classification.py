"""Tables of what the model takes each flow for."""

from flowdrift.tables.declaration import Column, Table

UNKNOWN = "unknown"

PREDICTIONS = Table(
    name="predictions",
    comment="One row for each scored flow. Scoring a day again replaces it.",
    columns=(
        Column("flow_id", "string", "The scored flow."),
        Column("day", "date", "The flow's day."),
        Column("start_time", "timestamp", "The flow's first packet."),
        Column("sensor", "string", "The tap that saw the flow."),
        Column("client", "string", "Keyed pseudonym of the subscriber.", nullable=True),
        Column("model_id", "string", "The model that scored it."),
        Column("label", "string", f"The answer: best_label, or `{UNKNOWN}` if no class fits."),
        Column("best_label", "string", "The likeliest class."),
        Column("confidence", "double", "The model's probability for best_label. Not accuracy."),
        Column("next_labels", "array<string>", "The next likeliest classes, in order."),
        Column("next_probabilities", "array<float>", "Their probabilities."),
    ),
    key=("flow_id",),
    partition_by=("day",),
)

TABLES = (PREDICTIONS,)
