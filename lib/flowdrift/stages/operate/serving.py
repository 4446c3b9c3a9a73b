"""`models`, `promote` and `rollback`: a person's say in which model serves."""

from dataclasses import asdict
from datetime import date

from flowdrift.errors import MissingInputError, SettingsError
from flowdrift.stages import drift_window
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.infer import infer
from flowdrift.stages.infer import state as infer_state
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.warehouse.registry import ModelRecord
from flowdrift.warehouse.staleness import Basis

_ROLLBACK = "rollback"


def list_models(context: Context) -> Outcome:
    registry = context.registry
    serving = registry.require_serving()
    rows = [
        {
            "number": model.number,
            "model_id": model.model_id,
            "standing": registry.standing(model),
            "parent_id": model.parent_id,
            "learned_to": model.last_day,
            "classes": len(model.classes),
            "samples": model.samples,
            "verdict": model.verdict,
        }
        for model in registry.models.values()
    ]
    return Outcome(
        [f"Model {serving.model_id} is serving. `flowdrift models NUMBER` tells more of one."],
        tables={"models": rows},
        facts={"serving": serving.model_id},
    )


def describe_model(context: Context, wanted: str) -> Outcome:
    model = context.registry.find(wanted)
    facts = asdict(model) | {"standing": context.registry.standing(model)}
    shown = facts | {"classes": ", ".join(model.classes)}
    return Outcome([f"{name}: {value}" for name, value in shown.items() if value], facts=facts)


def waiting_model(context: Context) -> ModelRecord | None:
    """The newest candidate that passed the gate since the serving model took over."""
    registry = context.registry
    newest_served = max(
        (registry.models[p.model_id].number for p in registry.promotions), default=0
    )
    newer = [model for model in registry.models.values() if model.number > newest_served]
    return next((m for m in reversed(newer) if registry.standing(m) == "waiting"), None)


def promote(context: Context, wanted: str | None, *, force: bool = False) -> Outcome:
    registry = context.registry
    serving = registry.require_serving()
    model = registry.find(wanted) if wanted else waiting_model(context)
    if model is None:
        raise MissingInputError("No candidate is waiting. Name one of `flowdrift models`.")
    standing = registry.standing(model)
    if standing == "serving":
        return Outcome([f"Model {model.model_id} is serving already."], idle=True)
    if standing in ("refused", "withdrawn") and not force:
        why = f" {model.reason}" if standing == "refused" else ""
        raise SettingsError(f"Model {model.model_id} was {standing}.{why} Add --force to serve it.")
    with context.ledger.attempt("promote", [None]):
        registry.promote(model, kind="manual", reason=f"Promoted by a person; it was {standing}.")
    return Outcome(
        [f"Model {model.model_id} serves from now on, in place of {serving.model_id}."],
        facts={"serving": model.model_id},
    )


def rollback(context: Context, wanted: str | None) -> Outcome:
    registry = context.registry
    withdrawn = registry.require_serving()
    target = registry.find(wanted) if wanted else registry.predecessor()
    # Running it again after a crash must finish it, not go back a second step.
    resuming = _rollback_is_unfinished(context) and (not wanted or target == withdrawn)
    if not resuming and target is None:
        raise MissingInputError(
            f"No earlier model can take over from {withdrawn.model_id}. Train another first."
        )
    if not resuming and target and registry.standing(target) != "retired":
        raise SettingsError(
            f"Model {target.model_id} is {registry.standing(target)}, so it is not one to go back "
            "to. Name a retired one of `flowdrift models`."
        )
    number = len(registry.promotions) + (not resuming)
    with context.staleness.attempt(_ROLLBACK, [None], Basis(facts={"promotion": number})):
        if target and not resuming:
            registry.promote(target, kind="rollback", reason=f"{withdrawn.model_id} was withdrawn.")
        days = _rescore(context)
    change = registry.promotions[-1]
    return Outcome(
        [
            f"Model {change.model_id} serves again, and {change.previous_id} is withdrawn.",
            f"Rescored {counted(len(days), 'day')}.",
        ],
        facts={"serving": change.model_id, "withdrawn": change.previous_id, "days": days},
    )


def finish_rollback(context: Context) -> Outcome:
    if _rollback_is_unfinished(context):
        return rollback(context, None)
    return Outcome(idle=True)


def _rollback_is_unfinished(context: Context) -> bool:
    run, promotions = context.ledger.latest(_ROLLBACK), context.registry.promotions
    if run is None or run.is_done:
        return False
    is_newest = context.staleness.fact(_ROLLBACK, None, "promotion") == len(promotions)
    return is_newest and promotions[-1].kind == "rollback"


def _rescore(context: Context) -> list[date]:
    """The days of a withdrawn model are stale, so this only does what is due up to the last."""
    so_far = DayRange(last=max(context.ledger.days(infer_state.SCORE), default=date.min))
    due = infer_state.days_to_score(context, so_far)
    infer.run(context, so_far)
    drift_window.run(context, so_far)
    return sorted(d for days in due.values() for d in days if infer_state.is_scored(context, d))
