"""`infer`: score flows, and reduce the answers to counts."""

from datetime import date

from flowdrift.stages.answer import plan as answer_plan
from flowdrift.stages.around_damage import around_damage
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.infer import state
from flowdrift.stages.infer.state import DaysByModel
from flowdrift.stages.outcome import Outcome, counted


def due_days(context: Context, days: DayRange) -> list[date]:
    return sorted({*state.due_days(context, days), *answer_plan.due_days(context, days)})


def run(context: Context, days: DayRange) -> Outcome:
    context.registry.require_serving()
    return around_damage(context, _score_and_count, days)


def _score_and_count(context: Context, days: DayRange) -> Outcome:
    if not due_days(context, days):
        return Outcome(["Nothing to score: every day with flows is up to date."], idle=True)
    from flowdrift.reporting import accuracy
    from flowdrift.stages.answer.work import answer
    from flowdrift.stages.infer import work

    models = context.registry.models
    scored = state.days_to_score(context, days)
    for model_id, own in scored.items():
        work.score(context, models[model_id], own)
    recounted = state.days_to_count(context, days)
    usable = set(context.flow_days(DayRange(skipped=days.skipped)))
    for model_id, own in recounted.items():
        if state.reference_is_due(context, models[model_id], usable):
            work.make_reference(context, models[model_id], usable)
        work.count(context, models[model_id], own)
    outcome = _outcome(context, scored, {day for own in recounted.values() for day in own})
    if answered := answer_plan.due_days(context, days):
        answer(context, answered)
        outcome.lines.append(f"Answered {counted(len(answered), 'day')} in context.")
        outcome.lines += filter(None, [accuracy.sentence(context.warehouse, answered[-1])])
    return outcome


def _outcome(context: Context, scored: DaysByModel, recounted: set[date]) -> Outcome:
    ledger, all_scored = context.ledger, {day for own in scored.values() for day in own}
    facts = {
        day: ledger.counts(state.SCORE, day) | ledger.counts(state.COUNT, day)
        for day in sorted(all_scored | recounted)
    }
    lines = []
    for model_id, own in scored.items():
        flows = counted(sum(facts[day]["scored"] for day in own), "flow")
        is_serving = model_id == context.registry.require_serving().model_id
        why = "" if is_serving else ", which served then"
        lines.append(f"Scored {flows} of {counted(len(own), 'day')} with model {model_id}{why}.")
    if only_counted := len(recounted - all_scored):
        lines.append(f"Counted {counted(only_counted, 'day')} again, without scoring.")
    return Outcome(lines, tables={"days": [{"day": day} | own for day, own in facts.items()]})
