"""The `runs` table: what was attempted, and from that, which days are stale.

A stage declares the days that it will change *before* it writes. So if it is killed halfway,
later stages still see a new revision and redo those days.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

from flowdrift.failures import describe
from flowdrift.tables.declaration import Table
from flowdrift.tables.history import RUNS
from flowdrift.warehouse.store import Warehouse

Day = date | None
Run = dict[str, Any]

log = logging.getLogger(__name__)

_LONGEST_MESSAGE = 500


@dataclass
class Attempt:
    """Fill `counts[day]` with what is worth keeping; it is stored when the attempt ends."""

    counts: dict[Day, dict[str, Any]]
    problems: list[str]
    """Any here make it a failed attempt, though nothing was raised."""


class Ledger:
    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse = warehouse
        self.runs: list[Run] = []
        self._latest: dict[tuple[str, Day], Run] = {}
        self._revisions: dict[tuple[str, Day], int] = {}
        self._remember(warehouse.read(RUNS).sort_by("run_id").to_pylist())

    def _remember(self, runs: list[Run]) -> None:
        self.runs += runs
        for run in runs:
            self._latest[run["stage"], run["day"]] = run
            for table in run["changes"]:
                self._revisions[table, run["day"]] = run["run_id"]

    def revision(self, day: Day, *tables: Table) -> str:
        """A text that changes whenever one of these tables may have changed for this day."""
        return " ".join(f"{t.name}@{self._revisions.get((t.name, day), 0)}" for t in tables)

    def latest(self, stage: str, day: Day = None) -> Run | None:
        return self._latest.get((stage, day))

    def is_current(self, stage: str, day: Day, inputs: str) -> bool:
        """Whether the stage's last attempt at this day finished, and on these inputs."""
        run = self.latest(stage, day)
        return run is not None and run["outcome"] == "done" and run["inputs"] == inputs

    @contextmanager
    def attempt(
        self, stage: str, inputs: Mapping[Any, str] | Iterable[Day], changes: Sequence[Table] = ()
    ) -> Iterator[Attempt]:
        """Record a stage's work on some days (`inputs` maps each to what it is made from)."""
        if not isinstance(inputs, Mapping):
            inputs = dict.fromkeys(inputs, "")
        shared = {
            "run_id": self.runs[-1]["run_id"] + 1 if self.runs else 1,
            "stage": stage,
            "changes": [table.name for table in changes],
            "outcome": "started",
            "counts": "{}",
            "message": None,
            "started_at": datetime.now(UTC),
            "finished_at": None,
        }
        runs = [shared | {"day": day, "inputs": text} for day, text in inputs.items()]
        self._remember(runs)
        self._save()
        attempt = Attempt(defaultdict(dict), [])
        try:
            yield attempt
        except BaseException as error:
            with suppress(Exception):  # a full disk must not hide the error that matters
                attempt.problems.append(describe(error) or type(error).__name__)
                self._finish(runs, attempt)
            raise
        self._finish(runs, attempt)

    def _finish(self, runs: list[Run], attempt: Attempt) -> None:
        outcome = "failed" if attempt.problems else "done"
        message = " ".join(attempt.problems)[:_LONGEST_MESSAGE] or None
        for run in runs:
            counts = attempt.counts[run["day"]]
            run.update(outcome=outcome, message=message, finished_at=datetime.now(UTC))
            run["counts"] = json.dumps(counts, default=str)
            facts = {key: run[key] for key in ("run_id", "stage", "day", "outcome")}
            log.info("stage ended", extra={"facts": facts | {"counts": counts}})
        self._save()

    def forget_before(self, day: date) -> None:
        """Drop older attempts, but for those that staleness is still read from."""
        needed = {run["run_id"] for run in self._latest.values()} | set(self._revisions.values())
        self.runs = [r for r in self.runs if r["run_id"] in needed or r["started_at"].date() >= day]
        self._save()

    def _save(self) -> None:
        # One small file, rewritten: appending would leave thousands to open after a year.
        self._warehouse.replace(RUNS, self.runs)
