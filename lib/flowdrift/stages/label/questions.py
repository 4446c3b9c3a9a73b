"""The flows that the queue asks about, as the rows of its sheet."""

from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F

from flowdrift.model.model import Model
from flowdrift.model.scorer import Scorer
from flowdrift.policy.learning.queue import POOL_PER_QUESTION, pick_questions
from flowdrift.stages.context import Context
from flowdrift.tables.classification import ANSWERS, PREDICTIONS
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import FLOWS
from flowdrift.transforms.draw import fair_sample, least_sure

_KEY = ["flow_id", "day"]
_CLUES = [
    *("start_time", "server_name", "server_ip", "server_port", "dpi_protocol", "client"),
    *("sensor", "sizes"),
]


def most_useful(context: Context, days: list[date], size: int) -> pa.Table:
    frames = context.frames
    unsure = least_sure(
        frames.read(PREDICTIONS, days), frames.read(LABELS, days), size * POOL_PER_QUESTION
    ).select(*_KEY, "margin")
    flows = frames.read(FLOWS, days).join(F.broadcast(unsure), _KEY, "inner")
    pool = flows.select(*_KEY, "margin", "gaps_ms", *_CLUES).toArrow()
    if not pool.num_rows:
        return pool
    pool = pool.sort_by([("margin", "ascending"), ("flow_id", "ascending")])
    scorer = Scorer(Model.from_bytes(context.registry.weights(context.registry.require_serving())))
    asked = pool.take(pick_questions(scorer.features(pool).numpy(), size))
    scores = scorer.score(asked)
    return _sheet(
        asked,
        best_label=scores["best_label"],
        confidence=pc.round(scores["confidence"], 2),
        runner_up=pc.list_element(scores["next_labels"], 0),
    )


def at_random(context: Context, days: list[date], size: int) -> pa.Table:
    """The sheet hides the model's answers, which would sway the person who checks them."""
    frames = context.frames
    answered = frames.read(FLOWS, days).join(frames.read(ANSWERS, days), _KEY, "left_semi")
    asked = fair_sample(answered.select(*_KEY, *_CLUES), frames.read(LABELS, days), size)
    return _sheet(asked.toArrow())


def _sheet(asked: pa.Table, **hints: pa.Array) -> pa.Table:
    return pa.table(
        {name: asked[name] for name in _KEY}
        | {"label": pa.nulls(asked.num_rows, pa.string()), **hints}
        | {name: asked[name] for name in _CLUES}
        | {"from_queue": pa.repeat(True, asked.num_rows)}
    )
