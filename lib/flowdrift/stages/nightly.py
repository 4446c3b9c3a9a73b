"""`nightly`: every stage that is due, in order, and then the report and the alerts."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime

from flowdrift.capture.files import require_sources
from flowdrift.errors import ExitStatus, FlowdriftError, MissingInputError
from flowdrift.failures import explain_failure
from flowdrift.policy.calendar import last_closed_day
from flowdrift.settings.capture import Source
from flowdrift.stages import drift_window
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.infer import infer
from flowdrift.stages.ingest import ingest
from flowdrift.stages.label import label
from flowdrift.stages.learn import evolve
from flowdrift.stages.operate import announce, report, serving
from flowdrift.stages.operate.health import NIGHTLY
from flowdrift.stages.outcome import Outcome
from flowdrift.tables.labels import LABELS

log = logging.getLogger(__name__)


class _Night:
    """A stage that fails for a known reason does not keep the later ones from their work."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.outcomes: dict[str, Outcome] = {}
        self.failures: list[str] = []

    def step(self, name: str, stage: Callable[[], Outcome]) -> None:
        try:
            self.outcomes[name] = stage()
        except Exception as error:
            failure = explain_failure(error)
            if failure is None:
                raise
            self.failures.append(f"{name} failed: {failure}")

    def work(self, closed: DayRange) -> None:
        context = self.context
        if sources := context.settings.ingest.sources:
            self._ingest(sources)
        self.step("label", lambda: label.run(context, DayRange()))
        if context.registry.serving() is None:
            self.step("train", lambda: _first_model(context, closed))
        if context.registry.serving() is not None:
            self.step("rollback", lambda: serving.finish_rollback(context))
            self.step("infer", lambda: infer.run(context, closed))
            self.step("drift-window", lambda: drift_window.run(context, closed))
            if not self.failures:  # a model should not learn from half a night's input
                self.step("evolve", lambda: evolve.run(context, closed))

    def _ingest(self, sources: tuple[Source, ...]) -> None:
        """One tap whose disk is not mounted must not hold up the others."""
        reachable = []
        for source in sources:
            try:
                require_sources([source])
                reachable.append(source)
            except (FlowdriftError, OSError) as error:
                self.failures.append(f"ingest failed for sensor {source.sensor}: {error}")
        if reachable:
            self.step("ingest", lambda: ingest.run(self.context, reachable, settled_only=True))


def run(context: Context, now: datetime | None = None) -> Outcome:
    lateness = context.settings.nightly.lateness_hours
    closed = last_closed_day(now or datetime.now(UTC), context.warehouse.time_zone, lateness)
    night = _Night(context)
    with context.ledger.attempt(NIGHTLY, [None]) as attempt:
        night.work(DayRange(last=closed))
        worked = [name for name, outcome in night.outcomes.items() if not outcome.idle]
        attempt.counts[None] = {"closed_day": closed, "stages": worked}
        attempt.problems += night.failures
    night.step("report", lambda: report.refresh(context))
    announce.night(context, night.failures)
    return _summary(night)


def _first_model(context: Context, closed: DayRange) -> Outcome:
    waiting = "No model yet: there are no labels on a finished day. See `flowdrift label --help`."
    if any(day in closed for day in context.warehouse.rows_by_day(LABELS)):
        from flowdrift.stages.learn import train

        try:
            return train.run(context, closed)
        except MissingInputError as too_few:
            waiting = f"No model yet. {too_few}"
    return Outcome([waiting])


def _summary(night: _Night) -> Outcome:
    worked = {name: outcome for name, outcome in night.outcomes.items() if not outcome.idle}
    summary = Outcome(idle=not worked and not night.failures)
    for name, outcome in worked.items():
        summary.lines += [f"{name}: {line}" for line in outcome.lines]
        if outcome.exit_status == ExitStatus.DAMAGED_INPUT:
            summary.exit_status = outcome.exit_status
    if "drift-window" in worked:
        summary.tables["drifted"] = worked["drift-window"].tables.get("drifted", [])
    summary.lines += night.failures or ["Nothing was due."] * summary.idle
    summary.facts = {
        "stages": {name: outcome.facts for name, outcome in worked.items()},
        "failures": night.failures,
    }
    if night.failures:
        summary.exit_status = ExitStatus.FAILED
    return summary
