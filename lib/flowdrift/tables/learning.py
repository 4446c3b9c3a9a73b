"""Tables of what each model learned from, and of how it was judged."""

from flowdrift.tables.declaration import Column, Table

SILVER_SAMPLES = Table(
    name="silver_samples",
    comment="One row for each flow of a training set, labelled flows included. Training raises "
    "the sum over classes of probability times weight.",
    columns=(
        Column("sample_set", "string", "The training set; models.sample_set names it."),
        Column("position", "int", "The sample's place in the set, from 0."),
        Column("shard", "int", "Of N workers, number shard % N reads the sample."),
        Column("flow_id", "string", "The flow."),
        Column("day", "date", "The flow's day."),
        Column("client", "string", "Keyed pseudonym of the subscriber.", nullable=True),
        Column("sizes", "array<int>", "Copied from flows."),
        Column("gaps_ms", "array<float>", "Copied from flows.", nullable=True),
        Column(
            "reason",
            "string",
            "Why it was chosen. A label: analyst, gold or rule. Silver: presence (the labels "
            "around it; this is how the background is learned), client (its other flows), "
            "server (nearly pure) or confident (the paper's rule). Or unknown: the flow is judged "
            "to be of no class, and only teaches the model to reject its like.",
        ),
        Column("label", "string", "The label; for silver, the likeliest class given all evidence."),
        Column("classes", "array<string>", "The classes that have a weight of their own."),
        Column("weights", "array<float>", "Their weights: 1 for a label, else the lift."),
        Column("other_weight", "float", "The weight of every other class: 0 for a label."),
    ),
    key=("sample_set", "position"),
    partition_by=("sample_set", "shard"),
)

EVALUATIONS = Table(
    name="evaluations",
    comment="The gate's evidence on a candidate: one row for each class, and one for the model.",
    columns=(
        Column("model_id", "string", "The candidate."),
        Column("serving_id", "string", "The model that it was compared with.", nullable=True),
        Column("day", "date", "Newest day that the candidate learned from."),
        Column(
            "label",
            "string",
            "The class; `unknown` for the background; NULL for the whole model.",
            nullable=True,
        ),
        Column("evidence", "string", "fresh or old labels of held-out clients, or none."),
        Column("flows", "bigint", "Labelled flows that both models were tested on."),
        Column("metric", "string", "recall for a class, macro_f1 for the whole model."),
        Column("serving", "double", "The serving model's score, 0 to 1.", nullable=True),
        Column("candidate", "double", "The candidate's score.", nullable=True),
        Column("change_low", "double", "Low end of the change's interval.", nullable=True),
        Column("change_high", "double", "High end of the change's interval.", nullable=True),
        Column("serving_share", "double", "The class's share of recent flows.", nullable=True),
        Column("candidate_share", "double", "The same by the candidate.", nullable=True),
        Column("passed", "boolean", "False where this row made the gate refuse."),
        Column("needs_labels", "boolean", "The class is past repair without fresh labels."),
        Column("reason", "string", "The row's finding in a sentence; empty if there is none."),
    ),
    key=("model_id", "label"),
)

TABLES = (SILVER_SAMPLES, EVALUATIONS)
