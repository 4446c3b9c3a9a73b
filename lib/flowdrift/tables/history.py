"""Tables of what the system did. Only `runs` holds clock times, so reruns give equal tables."""

from flowdrift.tables.declaration import Column, Table

MODELS = Table(
    name="models",
    comment="One row for each trained model, refused candidates too.",
    columns=(
        Column("model_id", "string", "Taken from the digest, so equal weights have equal ids."),
        Column("number", "int", "1 for the warehouse's first model, then counting up."),
        Column("parent_id", "string", "The model that it was fine-tuned from.", nullable=True),
        Column("network", "string", "The architecture's name."),
        Column("classes", "array<string>", "The applications that it knows."),
        Column("first_day", "date", "Oldest day of the new samples that it learned from."),
        Column("last_day", "date", "Newest day that it learned from."),
        Column("sample_set", "string", "Its training samples: the key into silver_samples."),
        Column("samples", "bigint", "How many samples that set held."),
        Column("settings", "string", "The training settings and seed, as JSON."),
        Column("rules_version", "string", "Digest of the name rules in force.", nullable=True),
        Column("digest", "string", "SHA-256 of the weights file, checked at every load."),
        Column("verdict", "string", "The gate's answer: first, verified, unverified or refused."),
        Column("reason", "string", "That answer in a sentence."),
    ),
    key=("model_id",),
)

PROMOTIONS = Table(
    name="promotions",
    comment="One row for each change of the serving model. The highest number is in force.",
    columns=(
        Column("number", "int", "1 for the first change, then counting up."),
        Column("day", "date", "The newest day that had been delivered when the change was made."),
        Column("model_id", "string", "The model that serves from then on."),
        Column("previous_id", "string", "The model that served before.", nullable=True),
        Column("kind", "string", "first, verified, unverified, manual or rollback."),
        Column("reason", "string", "Why, in a sentence."),
    ),
    key=("number",),
)

RUNS = Table(
    name="runs",
    comment="One row for each attempt at a stage and day. Staleness is read from it.",
    columns=(
        Column("run_id", "bigint", "Counts up; shared by the days of one attempt."),
        Column("stage", "string", "The command."),
        Column("day", "date", "NULL for work that belongs to no one day.", nullable=True),
        Column("inputs", "string", "Its settings that are not defaults, and facts, as JSON."),
        Column("changes", "array<string>", "Tables that it set out to change for this day."),
        Column("outcome", "string", "done, failed, or started if it is running or was killed."),
        Column("counts", "string", "What it counted, as JSON."),
        Column("message", "string", "Why it failed.", nullable=True),
        Column("started_at", "timestamp", "When it began."),
        Column("finished_at", "timestamp", "When it ended.", nullable=True),
    ),
    key=("run_id", "day"),
)

TABLES = (MODELS, PROMOTIONS, RUNS)
