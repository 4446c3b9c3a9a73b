"""Which days and references `infer` has done, read from the ledger. No Spark."""

import hashlib
import json
from datetime import date
from typing import Any

from flowdrift.policy.drift.days import learned_days
from flowdrift.stages.context import Context
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.registry import ModelRecord

# Scoring and counting are recorded apart, so that new labels are counted without scoring again.
SCORE = "infer"
COUNT = "infer counts"


def reference_stage(model_id: str) -> str:
    return f"infer reference {model_id}"


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def recorded(context: Context, stage: str, day: date | None) -> dict[str, Any]:
    """What the stage's last attempt counted; empty unless it finished."""
    run = context.ledger.latest(stage, day)
    return json.loads(run["counts"]) if run and run["outcome"] == "done" else {}


def reference_days(context: Context, model: ModelRecord) -> list[date]:
    """The days that the model's stored reference was made from."""
    days = recorded(context, reference_stage(model.model_id), None).get("days", [])
    return [date.fromisoformat(day) for day in days]


def score_inputs(context: Context, day: date) -> str:
    return context.ledger.revision(day, FLOWS)


def count_inputs(context: Context, day: date) -> str:
    return f"{context.ledger.revision(day, PREDICTIONS, LABELS)} {_counting(context)}"


def reference_inputs(context: Context, model: ModelRecord) -> str:
    days = learned_days(model.first_day, model.last_day, context.settings.drift)
    revisions = [context.ledger.revision(day, FLOWS, LABELS) for day in days]
    return f"days@{fingerprint(revisions)} {_counting(context)}"


def is_scored(context: Context, day: date) -> bool:
    return context.ledger.is_current(SCORE, day, score_inputs(context, day))


def is_counted(context: Context, day: date) -> bool:
    return context.ledger.is_current(COUNT, day, count_inputs(context, day))


def _counting(context: Context) -> str:
    settings = context.settings
    bands = [band.model_dump() for band in settings.drift.bands]
    return f"settings@{fingerprint(settings.infer.model_dump(), bands)}"
