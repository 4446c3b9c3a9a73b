"""`label --queue N`: the flows most worth asking about, as a CSV file for a person to fill in."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.errors import MissingInputError, SettingsError
from flowdrift.files.csv_output import write_csv
from flowdrift.policy.learning.queue import MAX_QUESTIONS, POOL_PER_QUESTION, pick_questions
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import FLOWS

_CLUES = [
    "start_time",
    "server_name",
    "server_ip",
    "server_port",
    "dpi_protocol",
    "client",
    "sensor",
]


def run(context: Context, days: DayRange, size: int, out: Path) -> Outcome:
    if not 1 <= size <= MAX_QUESTIONS:
        raise SettingsError(f"--queue takes 1 to {MAX_QUESTIONS:,} flows.")
    if out.exists():
        raise SettingsError(f"{out} exists, and may hold answers. Remove it, or name another file.")
    if not out.parent.is_dir():
        raise SettingsError(f"There is no folder {out.parent}. Make it, or name another file.")
    serving = context.registry.require_serving()
    scored = [day for day in context.warehouse.rows_by_day(PREDICTIONS) if day in days]
    if not scored:
        raise MissingInputError(f"There are no scored flows {days}. Run `flowdrift infer` first.")
    if not days.redo:
        newer = [day for day in scored if day > serving.last_day]
        scored = (newer or scored)[-context.settings.evolve.max_days :]

    from pyspark.sql import functions as F

    from flowdrift.model.model import Model
    from flowdrift.model.scorer import Scorer
    from flowdrift.transforms.draw import doubtful_flows

    frames = context.frames
    doubtful = doubtful_flows(
        frames.read(PREDICTIONS, scored), frames.read(LABELS, scored), size * POOL_PER_QUESTION
    ).select("flow_id", "day", "margin")
    flows = frames.read(FLOWS, scored).join(F.broadcast(doubtful), ["flow_id", "day"], "inner")
    pool = flows.select("flow_id", "day", "margin", "sizes", "gaps_ms", *_CLUES).toArrow()
    if not pool.num_rows:
        return Outcome(["Every scored flow of these days has a label already."], idle=True)
    pool = pool.sort_by([("margin", "ascending"), ("flow_id", "ascending")])

    scorer = Scorer(Model.from_bytes(context.registry.weights(serving)))
    asked = pool.take(pick_questions(scorer.features(pool).numpy(), size))
    scores = scorer.score(asked)
    sheet = pa.table(
        {
            "flow_id": asked["flow_id"],
            "day": asked["day"],
            "label": pa.nulls(asked.num_rows, pa.string()),
            "best_label": scores["best_label"],
            "confidence": pc.round(scores["confidence"], 2),
            "runner_up": pc.list_element(scores["next_labels"], 0),
            **{name: asked[name] for name in (*_CLUES, "sizes")},
            "from_queue": pa.repeat(True, asked.num_rows),
        }
    )
    write_csv(sheet.schema, sheet.to_batches(), out)
    return Outcome(
        [
            f"Wrote {counted(sheet.num_rows, 'flow')} to {out}, the most useful first.",
            f"Fill in `label` where you can, then run `flowdrift label --file {out}` "
            "and `flowdrift evolve --force`.",
        ],
        facts={"flows": sheet.num_rows, "file": str(out)},
    )
