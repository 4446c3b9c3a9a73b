"""Tables of drift: counts whose size does not grow with traffic, and the verdicts on them."""

from flowdrift.tables.declaration import Column, Table

# Stored counts are laid out by these two, so neither is a setting.
CLIENT_GROUPS = 32
CONFIDENCE_EDGES = tuple(n / 1000 for n in (*range(0, 900, 50), *range(900, 1000, 10), 997))

CONFIDENCE_COUNTS = Table(
    name="confidence_counts",
    comment="One row for each time slice, sensor, model, class and confidence bucket.",
    columns=(
        Column("day", "date", "The flows' day."),
        Column("model_id", "string", "The model that scored them. Never sum across models."),
        Column("sensor", "string", "The tap that saw them."),
        Column("slice_start", "timestamp", "Start of the time slice in which they began."),
        Column("label", "string", "The likeliest class, which may not be the true one."),
        Column(
            "confidence_from",
            "double",
            "Lower edge of the bucket: steps of 0.05 up to 0.9, of 0.01 up to 0.99, then 0.997.",
        ),
        Column("flows", "bigint", "Flows in the bucket. An empty bucket has no row."),
        Column("unknown_flows", "bigint", "How many of them were answered `unknown`."),
        Column("confidence_sum", "double", "Sum of their confidences."),
    ),
    key=("day", "model_id", "sensor", "slice_start", "label", "confidence_from"),
    partition_by=("day",),
)

_EVIDENCE_COLUMNS = (
    Column("day", "date", "The flows' day."),
    Column("model_id", "string", "The model that scored them. Never sum across models."),
    Column("sensor", "string", "The tap that saw them."),
    Column(
        "witness",
        "string",
        "Who assigns the flows to `label`. For confidence and unknown, the model; for neighbours, "
        "the client's other flows; for rules, a name rule; for labels, a gold or analyst label.",
    ),
    Column("label", "string", "The class that the witness assigns them to."),
    Column("flows", "array<bigint>", f"Flows in each of {CLIENT_GROUPS} fixed groups of clients."),
    Column(
        "doubt",
        "array<double>",
        "In each group, how many of those the witness holds against the model: points for low "
        "confidence (1 at most for a flow), `unknown` answers, or flows taken for another class.",
    ),
    Column("rivals", "array<string>", "The runner-up or wrongly chosen classes, commonest first."),
    Column("rival_flows", "array<bigint>", "How many doubted flows each rival stands for."),
)

EVIDENCE_COUNTS = Table(
    name="evidence_counts",
    comment="One row for each day, model, sensor, witness and class: the sums behind a verdict.",
    columns=_EVIDENCE_COLUMNS,
    key=("day", "model_id", "sensor", "witness", "label"),
    partition_by=("day",),
)

REFERENCE_COUNTS = Table(
    name="reference_counts",
    comment="What is normal for each model: evidence_counts of the held-out clients on the newest "
    "days that it learned from.",
    columns=_EVIDENCE_COLUMNS,
    key=("day", "model_id", "sensor", "witness", "label"),
    partition_by=("model_id",),
)

SENSOR_COUNTS = Table(
    name="sensor_counts",
    comment="One row for each day and sensor: signs of how sound its capture was.",
    columns=(
        Column("day", "date", "The flows' day."),
        Column("sensor", "string", "The tap that saw them."),
        Column(
            "model_id",
            "string",
            "The model whose answers `predictions` holds for this day. NULL if the day was only "
            "counted for a model's reference.",
            nullable=True,
        ),
        Column("flows", "bigint", "All its flows, scored or not."),
        Column("scored_flows", "bigint", "Flows that a model can judge."),
        Column("no_start_flows", "bigint", "Flows whose beginning was not captured."),
        Column("one_way_flows", "bigint", "Scored flows with payload in one direction only."),
        Column("long_packet_flows", "bigint", "Scored flows with a payload over 600 bytes."),
    ),
    key=("day", "sensor"),
    partition_by=("day",),
)

DRIFT_WINDOWS = Table(
    name="drift_windows",
    comment="One verdict for each model, window and class, and one a day for the whole model.",
    columns=(
        Column("day", "date", "The day on which the window closes."),
        Column("model_id", "string", "The model that is judged."),
        Column("label", "string", "The class. NULL for the whole model.", nullable=True),
        Column("window_start", "timestamp", "When the window opens."),
        Column("window_end", "timestamp", "When it closes; this instant is outside it."),
        Column("rule", "string", "calibrated, or paper for the paper's fixed totals."),
        Column(
            "state",
            "string",
            "stable, mild, severe, too_few_flows, or capture_fault if no sensor was sound.",
        ),
        Column("reason", "string", "The verdict and its evidence in a sentence."),
        Column(
            "score",
            "double",
            "For a class, how far the deciding witness's rate of doubt is above its reference, "
            "0 to 1 (the paper's rule: total points). For the model, the share of classes drifted.",
            nullable=True,
        ),
        Column("p_value", "double", "Chance of such evidence with no drift.", nullable=True),
        Column("witness", "string", "The evidence that decided.", nullable=True),
        Column("since", "date", "First day of the unbroken run of drift.", nullable=True),
        Column("taken_by", "array<string>", "The classes that take its flows, most first."),
        Column("flows", "bigint", "Flows that the model assigned to it in the window."),
        Column("mean_confidence", "double", "Their mean confidence. Not accuracy.", nullable=True),
        Column("doubt", "double", "Their low-confidence points a flow, 0 to 1.", nullable=True),
        Column("reference_doubt", "double", "The same in the reference.", nullable=True),
        Column("unknown_share", "double", "The share of them answered `unknown`.", nullable=True),
        Column("reference_unknown_share", "double", "The same in the reference.", nullable=True),
        Column("share", "double", "Their share of all scored flows.", nullable=True),
        Column("reference_share", "double", "The same in the reference.", nullable=True),
        Column(
            "neighbour_agreement",
            "double",
            "Of the flows that their clients' other flows assign to it, the share so predicted.",
            nullable=True,
        ),
        Column(
            "reference_neighbour_agreement", "double", "The same in the reference.", nullable=True
        ),
        Column(
            "label_agreement",
            "double",
            "Of the flows that name rules or labels assign to it, the share so predicted.",
            nullable=True,
        ),
        Column("reference_label_agreement", "double", "The same in the reference.", nullable=True),
        Column(
            "accuracy",
            "double",
            "Whole model only: of the day's flows with a gold or analyst label, the share whose "
            "best_label is right. NULL where there are too few.",
            nullable=True,
        ),
        Column("accuracy_low", "double", "Lower end of its 95% interval.", nullable=True),
        Column("accuracy_high", "double", "Upper end of its 95% interval.", nullable=True),
        Column(
            "accuracy_basis",
            "string",
            "labels. In rows of release 0.2 also rules, and then the figure is no accuracy.",
            nullable=True,
        ),
        Column("labelled_flows", "bigint", "How many flows it rests on.", nullable=True),
        Column(
            "faulty_sensors",
            "array<string>",
            "Sensors with a capture fault on this day. No verdict uses their flows.",
        ),
        Column(
            "rule_agreement",
            "double",
            "Whole model only: of the flows that name rules label, the share whose best_label "
            "agrees. It says nothing of other flows.",
            nullable=True,
        ),
    ),
    key=("day", "model_id", "label", "window_start"),
    partition_by=("day",),
)

TABLES = (CONFIDENCE_COUNTS, EVIDENCE_COUNTS, REFERENCE_COUNTS, SENSOR_COUNTS, DRIFT_WINDOWS)
