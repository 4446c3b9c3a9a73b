"""Commands that score flows and judge drift."""

from typing import TYPE_CHECKING

import click

from flowdrift.cli.options import Call, command, day_options
from flowdrift.stages.outcome import Outcome

if TYPE_CHECKING:
    from flowdrift.stages.context import DayRange


@command("infer", example="infer --day 2025-03-01")
@day_options
def infer(call: Call, days: "DayRange") -> Outcome:
    """Score flows with the serving model, and count its answers.

    With no day, does every day whose flows or labels have changed.
    """
    from flowdrift.stages.infer import infer as stage

    with call.writing() as context:
        return stage.run(context, days)


@command("drift-window", example="drift-window --fail-on severe")
@click.option(
    "--fail-on",
    type=click.Choice(["mild", "severe"]),
    help="Exit with status 4 if a class or the model has drifted this far on the newest day, "
    "or on any day that you name.",
)
@day_options
def drift_window(call: Call, days: "DayRange", fail_on: str | None) -> Outcome:
    """Judge drift for each class and for the whole model.

    With no day, does every scored day that has no current verdict.
    """
    from flowdrift.policy.drift.state import State
    from flowdrift.stages import drift_window as stage

    with call.writing() as context:
        return stage.run(context, days, State(fail_on) if fail_on else None)
