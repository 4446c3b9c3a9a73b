"""The `runs` table: what was attempted, and how it ended.

A stage declares the days that it will change *before* it writes. So if it is killed halfway,
later stages still see a change, and redo those days.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Any, Literal

from flowdrift.failures import describe, explain_failure
from flowdrift.tables.declaration import Table
from flowdrift.tables.history import MODELS, RUNS

if TYPE_CHECKING:
    from flowdrift.warehouse.store import Warehouse

Day = date | None
Changes = Sequence[Table] | Mapping[date, Sequence[Table]]
"""The tables that an attempt will change: the same on all its days, or for each day."""

log = logging.getLogger(__name__)

_LONGEST_MESSAGE = 500


@dataclass(kw_only=True)
class Run:
    """A row of `runs`; tables/history.py explains each field."""

    run_id: int
    stage: str
    day: Day
    inputs: str
    changes: list[str]
    outcome: Literal["started", "done", "failed"] = "started"
    counts: dict[str, Any] = field(default_factory=dict)
    message: str | None = None
    started_at: datetime
    finished_at: datetime | None = None

    @property
    def is_done(self) -> bool:
        return self.outcome == "done"

    def as_row(self) -> dict[str, Any]:
        return vars(self) | {"counts": json.dumps(self.counts)}


@dataclass
class Attempt:
    """Fill `counts[day]` with what is worth keeping; it is stored when the attempt ends."""

    counts: dict[Day, dict[str, Any]]
    problems: list[str]
    """Any here make it a failed attempt, though nothing was raised."""


class Ledger:
    def __init__(self, warehouse: "Warehouse") -> None:
        self._warehouse = warehouse
        self.runs: list[Run] = []
        self._latest: dict[str, dict[Day, Run]] = defaultdict(dict)
        self._changed: dict[tuple[str, Day], Run] = {}
        rows = warehouse.read(RUNS).sort_by("run_id").to_pylist()
        self._remember([Run(**row | {"counts": json.loads(row["counts"])}) for row in rows])

    def _remember(self, runs: list[Run]) -> None:
        self.runs += runs
        for run in runs:
            self._latest[run.stage][run.day] = run
            for table in run.changes:
                self._changed[table, run.day] = run

    def latest(self, stage: str, day: Day = None) -> Run | None:
        return self._latest[stage].get(day)

    def days(self, stage: str) -> list[date]:
        """The days on which the stage was ever attempted, oldest first."""
        return sorted(day for day in self._latest[stage] if day)

    def counts(self, stage: str, day: Day = None) -> dict[str, Any]:
        """What the stage's last attempt counted; empty unless it finished."""
        run = self.latest(stage, day)
        return run.counts if run and run.is_done else {}

    def changed_in(self, day: Day, *tables: Table) -> int:
        """The last run that may have changed one of these tables on this day; 0 if none has."""
        runs = (self._changed.get((table.name, day)) for table in tables)
        return max((run.run_id for run in runs if run), default=0)

    @contextmanager
    def attempt(
        self,
        stage: str,
        days: Iterable[Day],
        changes: Changes = (),
        inputs: str = "{}",
    ) -> Iterator[Attempt]:
        """Record a stage's work on some days. Work that can go stale uses `Staleness.attempt`."""
        run_id, now = self.runs[-1].run_id + 1 if self.runs else 1, datetime.now(UTC)
        runs = [
            Run(
                run_id=run_id,
                stage=stage,
                day=day,
                inputs=inputs,
                changes=[table.name for table in _changes_on(day, changes)],
                started_at=now,
            )
            for day in days
        ]
        self._remember(runs)
        self.save()
        attempt = Attempt(defaultdict(dict), [])
        try:
            yield attempt
        except BaseException as error:
            with suppress(Exception):  # a full disk must not hide the error that matters
                known = isinstance(error, Exception) and explain_failure(error)
                attempt.problems.append(describe(known or error) or type(error).__name__)
                self._finish(runs, attempt)
            raise
        self._finish(runs, attempt)

    def _finish(self, runs: list[Run], attempt: Attempt) -> None:
        for run in runs:
            run.outcome = "failed" if attempt.problems else "done"
            run.message = " ".join(attempt.problems)[:_LONGEST_MESSAGE] or None
            run.finished_at = datetime.now(UTC)
            # As a later process will read them: dates are text.
            run.counts = json.loads(json.dumps(attempt.counts[run.day], default=str))
            facts = {k: getattr(run, k) for k in ("run_id", "stage", "day", "outcome", "counts")}
            log.info("stage ended", extra={"facts": facts})
        self.save()

    def forget_before(self, day: date) -> None:
        """Drop older attempts, but for those that staleness is still read from."""
        latest = (run for by_day in self._latest.values() for run in by_day.values())
        trainings = (run for run in self.runs if MODELS.name in run.changes)
        needed = {run.run_id for run in (*latest, *trainings, *self._changed.values())}
        self.runs = [r for r in self.runs if r.run_id in needed or r.started_at.date() >= day]
        self.save()

    def save(self) -> None:
        # One small file, rewritten: appending would leave thousands to open after a year.
        self._warehouse.replace(RUNS, (run.as_row() for run in self.runs))


def _changes_on(day: Day, changes: Changes) -> Sequence[Table]:
    if isinstance(changes, Mapping):
        return changes[day] if day else ()
    return changes
