"""Tables of what the model takes each flow for."""

from flowdrift.tables.declaration import Column, Table

UNKNOWN = "unknown"

PREDICTIONS = Table(
    name="predictions",
    comment="One row for each scored flow: the network's answer for the flow alone.",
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
        Column(
            "unknown_probability",
            "float",
            "The network's probability that no class fits. The other probabilities assume that "
            "one does. NULL if scored in warehouse format 1.",
            nullable=True,
        ),
    ),
    key=("flow_id",),
    partition_by=("day",),
)

ANSWERS = Table(
    name="answers",
    comment="One row for each flow that has no label and gets an app in context: from its "
    "prediction, its client's nearby flows and its server.",
    columns=(
        Column("flow_id", "string", "The flow."),
        Column("day", "date", "The flow's day."),
        Column("app", "string", f"The likeliest app, or `{UNKNOWN}`."),
        Column("confidence", "float", "The probability that this is right."),
        Column("by_context", "boolean", "The network alone said otherwise, or could not score it."),
    ),
    key=("flow_id",),
    partition_by=("day",),
)

ANSWER_COUNTS = Table(
    name="answer_counts",
    comment="One row for each day, sensor and app: the sums of `answers` behind intervals and "
    "accuracy.",
    columns=(
        Column("day", "date", "The flows' day."),
        Column("sensor", "string", "The tap that saw them."),
        Column("app", "string", "The answer. NULL: labelled, or not answered.", nullable=True),
        Column("model_id", "string", "The model that scored them."),
        Column("flows", "bigint", "Flows with this answer."),
        Column("bytes", "bigint", "Their bytes."),
        Column("context_flows", "bigint", "How many of them the network alone answered otherwise."),
        Column("checked_flows", "bigint", "How many are of an app whose use labels showed."),
        Column("false_flows", "double", "How many are wrong, by their confidence."),
        Column("false_bytes", "double", "The same in bytes."),
        Column("missed_flows", "double", "Flows of this app with another answer, by theirs."),
        Column("missed_bytes", "double", "The same in bytes."),
        Column("sampled_flows", "bigint", "Flows with this answer in a fair sample."),
        Column("sampled_clients", "bigint", "Their clients. One client's flows err together."),
        Column("sampled_false", "bigint", "How many of those were wrong."),
        Column("sampled_missed", "bigint", "Sampled flows of this app with another answer."),
        Column("sampled_false_expected", "double", "false_flows of the sampled flows."),
        Column("sampled_missed_expected", "double", "missed_flows of the sampled flows."),
    ),
    key=("day", "sensor", "app"),
    partition_by=("day",),
)

TABLES = (PREDICTIONS, ANSWERS, ANSWER_COUNTS)
