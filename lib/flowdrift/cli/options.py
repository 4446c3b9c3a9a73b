"""Flags that commands share, and the way from them to a stage's Context."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from flowdrift.cli.output import print_outcome, set_up_logging
from flowdrift.errors import SettingsError
from flowdrift.stages.outcome import Outcome

if TYPE_CHECKING:
    from flowdrift.settings import Settings
    from flowdrift.stages.context import Context

Body = Callable[..., Outcome]

_DEMO_WAREHOUSE = "demo/warehouse"
_DEMO_SETTINGS = Path("demo/flowdrift.toml")


@dataclass
class Call:
    """One call of a command, with its shared flags."""

    command: str
    warehouse: str | None
    config: Path | None
    as_json: bool
    verbose: bool

    @cached_property
    def settings(self) -> "Settings":
        from flowdrift.settings.loading import load_settings

        settings = load_settings(self.config)
        if self.verbose and settings.spark.log_level in ("OFF", "ERROR"):
            spark = settings.spark.model_copy(update={"log_level": "WARN"})
            settings = settings.model_copy(update={"spark": spark})
        return settings.model_copy(update={"warehouse": self.warehouse} if self.warehouse else {})

    def override(self, section: str, **flags: Any) -> None:
        """Let the flags that were given take the place of these settings."""
        current = getattr(self.settings, section)
        given = {name: value for name, value in flags.items() if value is not None}
        changed = type(current).model_validate(current.model_dump(exclude_unset=True) | given)
        self.settings = self.settings.model_copy(update={section: changed})

    def reading(self, *, create: bool = False) -> "Context":
        from flowdrift.settings.loading import load_settings
        from flowdrift.stages.context import Context
        from flowdrift.warehouse.store import Warehouse

        is_named = "warehouse" in self.settings.model_fields_set
        is_settled = is_named or create or Warehouse.exists(self.settings.warehouse)
        if not is_settled and Warehouse.exists(_DEMO_WAREHOUSE):
            click.echo(f"There is no ./warehouse yet, so this uses {_DEMO_WAREHOUSE}.", err=True)
            demo = load_settings(_DEMO_SETTINGS if _DEMO_SETTINGS.exists() else None)
            unset = demo.model_fields_set - self.settings.model_fields_set
            update = {name: getattr(demo, name) for name in unset} | {"warehouse": _DEMO_WAREHOUSE}
            self.settings = self.settings.model_copy(update=update)
        settings = self.settings
        warehouse = Warehouse.open(settings.warehouse, create=create, time_zone=settings.time_zone)
        return Context(settings, warehouse)

    @contextmanager
    def writing(self, *, create: bool = False) -> Iterator["Context"]:
        from flowdrift.warehouse import migrations
        from flowdrift.warehouse.lock import write_lock

        context = self.reading(create=create)
        with write_lock(context.warehouse.location, self.command):
            migrations.upgrade(context.warehouse, context.settings)
            yield context


def command(name: str, *, example: str) -> Callable[[Body], click.Command]:
    """Make a command of `body(call, **its_own_flags) -> Outcome`."""

    def decorate(body: Body) -> click.Command:
        @click.option(
            "--warehouse",
            envvar="FLOWDRIFT_WAREHOUSE",
            metavar="PATH",
            help="Folder or URL of the tables.  [default: ./warehouse]",
        )
        @click.option(
            "--config",
            envvar="FLOWDRIFT_CONFIG",
            type=click.Path(path_type=Path),
            help="Settings file.",
        )
        @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
        @click.option("-v", "--verbose", is_flag=True, help="Show logs, Spark's too.")
        @functools.wraps(body)
        def run(
            warehouse: str | None, config: Path | None, as_json: bool, verbose: bool, **flags: Any
        ) -> int:
            set_up_logging(verbose=verbose)
            outcome = body(Call(name, warehouse, config, as_json, verbose), **flags)
            print_outcome(outcome, as_json=as_json)
            return outcome.exit_status

        made = click.command(name, epilog=f"\b\nExample:\n  flowdrift {example}")(run)
        made.params = made.params[4:] + made.params[:4]  # its own flags first
        return made

    return decorate


def day_options(body: Body) -> Body:
    """Adds --day, --from and --to, and passes them on as `days`, a DayRange."""
    day_type = click.DateTime(["%Y-%m-%d"])

    @click.option("--day", type=day_type, metavar="DATE", help="Only this day, as 2025-03-01.")
    @click.option("--from", "first", type=day_type, metavar="DATE", help="The first day.")
    @click.option("--to", "last", type=day_type, metavar="DATE", help="The last day.")
    @functools.wraps(body)
    def with_days(
        call: Call, day: datetime | None, first: datetime | None, last: datetime | None, **rest: Any
    ) -> Outcome:
        from flowdrift.stages.context import DayRange

        if day and (first or last):
            raise SettingsError("Give either --day, or --from and --to.")
        if first and last and first > last:
            raise SettingsError("--from is after --to. Swap them.")
        ends = [end.date() if end else None for end in (day or first, day or last)]
        return body(call, days=DayRange(ends[0], ends[1], redo=any(ends)), **rest)

    return with_days
