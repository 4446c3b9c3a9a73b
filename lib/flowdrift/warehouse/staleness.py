"""Whether work that was done still stands.

One run writes at a time, so the order of runs says what each of them saw. Work is stale if a later
run declared a change to what it read, or if the settings or facts recorded with it now differ.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from datetime import date
from functools import cached_property
from typing import Any

from flowdrift.settings import Settings
from flowdrift.tables.declaration import Table
from flowdrift.tables.history import MODELS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.ledger import Attempt, Changes, Day, Ledger, Run

Fact = str | int | None | list[str]

# All that release 0.2.0 took digests of.
_SECTIONS_OF_FORMAT_1 = ("train", "evolve", "gate", "infer", "drift")


@dataclass(frozen=True, kw_only=True)
class Basis:
    """What a piece of work is made from."""

    tables: tuple[Table, ...] = ()
    days: Collection[date] | None = None
    """The days of those tables that it reads; by default, its own day."""
    settings: tuple[str, ...] = ()
    """Sections or single settings, such as "infer" and "drift.bands"."""
    facts: Mapping[str, Fact] = field(default_factory=dict)
    """Anything else, such as a model's id. A fact that an older record lacks makes it no staler."""
    after_run: int = 0
    """Another run that it builds on."""


@dataclass(frozen=True)
class Inputs:
    """What is stored of a Basis, in `runs.inputs`."""

    settings: dict[str, Any] = field(default_factory=dict)
    """Only those that differ from their default, so that a new setting makes nothing stale."""
    facts: dict[str, Fact] = field(default_factory=dict)
    of_format_1: bool = False

    def as_json(self) -> str:
        return json.dumps({name: part for name, part in asdict(self).items() if part})


def retirement_stage(table: Table) -> str:
    return f"retire {table.name}"


class Staleness:
    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger = ledger
        self._settings = settings

    def is_current(self, stage: str, day: Day, basis: Basis) -> bool:
        """Whether the stage's last attempt at this day finished, and on this basis."""
        run = self._ledger.latest(stage, day)
        return run is not None and self._stands(run, basis)

    def stale_days(self, stage: str, days: Iterable[date], basis: Basis) -> list[date]:
        """Those that were never done, too."""
        return [day for day in days if not self.is_current(stage, day, basis)]

    def was_ever_done(self, stage: str, basis: Basis) -> bool:
        return any(run.stage == stage and self._stands(run, basis) for run in self._ledger.runs)

    def attempt(
        self, stage: str, days: Iterable[Day], basis: Basis, changes: Changes = ()
    ) -> AbstractContextManager[Attempt]:
        return self._ledger.attempt(stage, days, changes, self._inputs(basis).as_json())

    def fact(self, stage: str, day: Day, name: str) -> Any:
        """A fact of the stage's last attempt, whether it finished or not; None if it has none."""
        run = self._ledger.latest(stage, day)
        return run and self.inputs_of(run).facts.get(name)

    def is_of_format_1(self, stage: str, day: Day) -> bool:
        """Whether the stage's last attempt at this day was made by release 0.2."""
        run = self._ledger.latest(stage, day)
        return run is not None and self.inputs_of(run).of_format_1

    def closed_days(self, table: Table = FLOWS) -> set[date]:
        """Days that `maintain` retired from the table. What was made from them is final."""
        return set(self._ledger.days(retirement_stage(table)))

    def trained_in(self, model_id: str) -> int:
        """The last run that can have made the model: what changed after it is new to the model."""
        trainings = [run for run in self._ledger.runs if MODELS.name in run.changes]
        for run in trainings:
            if run.counts.get("model_id") == model_id:
                return run.run_id
        # Its run was killed before it could say so.
        earlier = (r for r in trainings if self.inputs_of(r).facts.get("serving") != model_id)
        return max((run.run_id for run in earlier), default=0)

    def inputs_of(self, run: Run) -> Inputs:
        if not is_untyped(run):
            return Inputs(**json.loads(run.inputs))
        # Format 1 kept only digests of settings, so those now in force are taken for them.
        facts = _facts_of_format_1(run)
        return Inputs(_within(self._changed_settings, _SECTIONS_OF_FORMAT_1), facts, True)

    def _stands(self, run: Run, basis: Basis) -> bool:
        if not run.is_done or run.run_id < basis.after_run:
            return False
        days = [run.day] if basis.days is None else basis.days
        if any(self._ledger.changed_in(day, *basis.tables) > run.run_id for day in days):
            return False
        then, now = self.inputs_of(run), self._inputs(basis)
        return _within(then.settings, basis.settings) == now.settings and all(
            then.facts.get(name, value) == value for name, value in now.facts.items()
        )

    def _inputs(self, basis: Basis) -> Inputs:
        days = {} if basis.days is None else {"days": sorted(map(str, set(basis.days)))}
        return Inputs(_within(self._changed_settings, basis.settings), {**basis.facts, **days})

    @cached_property
    def _changed_settings(self) -> dict[str, Any]:
        return dict(_flattened(self._settings.model_dump(mode="json", exclude_defaults=True)))


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _within(settings: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    prefixes = tuple(f"{name}." for name in names)
    return {name: value for name, value in settings.items() if f"{name}.".startswith(prefixes)}


def is_untyped(run: Run) -> bool:
    return not run.inputs.startswith("{")


def _facts_of_format_1(run: Run) -> dict[str, Fact]:
    words = run.inputs.split()
    match run.stage:
        case "label" if words:
            return {"rules_version": words[-1]}
        case "evolve" if words:
            return {"serving": words[0].removeprefix("serving=")}
        case "rollback" if words:
            return {"promotion": int(words[0])}
        case "infer":
            return {"model_id": run.counts.get("model_id")}
    return {}
