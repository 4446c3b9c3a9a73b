"""`nightly`: every stage that is due, in order, and then the report and the alerts."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, date, datetime

from flowdrift.capture.files import require_sources
from flowdrift.errors import ExitStatus, FlowdriftError, MissingInputError
from flowdrift.failures import explain_failure
from flowdrift.settings.capture import Source
from flowdrift.stages import drift_window
from flowdrift.stages.around_damage import around_damage
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.infer import infer
from flowdrift.stages.ingest import ingest
from flowdrift.stages.label import label
from flowdrift.stages.learn import evolve, train
from flowdrift.stages.operate import announce, report, serving
from flowdrift.stages.operate.health import NIGHTLY, examine
from flowdrift.stages.outcome import Outcome
from flowdrift.tables.labels import LABELS
from flowdrift.warehouse.deliveries import Deliveries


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

    def work(self, now: datetime) -> DayRange:
        """Returns the days that it took for finished."""
        context = self.context
        if sources := context.settings.ingest.sources:
            self._ingest(sources)
        # What did arrive is whole, so a failed sensor is no reason not to learn from it.
        failed_ingests = len(self.failures)
        deliveries = Deliveries.read(context.warehouse)
        finished = context.finished_days(now, deliveries)
        newest = deliveries.newest_day or date.max
        to_learn = replace(finished, last=min(finished.last or newest, newest))

        self.step("label", lambda: around_damage(context, label.run, DayRange()))
        if context.registry.serving() is None:
            self.step("train", lambda: _first_model(context, to_learn))
        if context.registry.serving() is not None:
            self.step("rollback", lambda: serving.finish_rollback(context))
            self.step("infer", lambda: infer.run(context, finished))
            self.step("drift-window", lambda: drift_window.run(context, finished))
            if len(self.failures) == failed_ingests:
                self.step("evolve", lambda: evolve.run(context, to_learn))
        return finished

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
    announce.earlier_failures(context)
    night = _Night(context)
    with context.ledger.attempt(NIGHTLY, [None]) as attempt:
        finished = night.work(now or datetime.now(UTC))
        worked = [name for name, outcome in night.outcomes.items() if not outcome.idle]
        attempt.counts[None] = {"closed_day": finished.last, "stages": worked}
        attempt.problems += night.failures
    health = examine(context, now)
    night.step("report", lambda: report.refresh(context, health))
    announce.night(context, health, night.failures)
    return _summary(night)


def _first_model(context: Context, closed: DayRange) -> Outcome:
    waiting = "No model yet: there are no labels on a finished day. See `flowdrift label --help`."
    if any(day in closed for day in context.warehouse.rows_by_day(LABELS)):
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
