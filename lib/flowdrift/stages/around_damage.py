"""Lets a stage do its other days when a file of one day cannot be read."""

from collections.abc import Callable
from dataclasses import replace

from flowdrift.errors import ExitStatus, MissingInputError, WarehouseError
from flowdrift.failures import data_files_named
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.outcome import Outcome
from flowdrift.warehouse import damage

_FILES_LISTED = 5


def around_damage(
    context: Context, stage: Callable[[Context, DayRange], Outcome], days: DayRange
) -> Outcome:
    """Run the stage, and again without each day on which it meets a damaged file."""
    warehouse = context.warehouse
    known = damage.known(warehouse, context.ledger)
    damage.remember(context.ledger, known)
    # Naming a day may be what mends it.
    avoided, met = [] if days.redo else known, list[damage.DamagedFile]()
    while True:
        skipped = days.skipped | {file.day for file in (*avoided, *met)}
        try:
            outcome = stage(context, replace(days, skipped=skipped))
            break
        except Exception as error:
            if met and isinstance(error, MissingInputError):
                raise WarehouseError(str(met[0])) from error
            found = [f for f in damage.named(warehouse, data_files_named(error)) if f not in met]
            if not found:
                raise
            # Its like are cheap to find now, and would each cost another attempt.
            met = list(dict.fromkeys([*met, *found, *damage.find(warehouse, found[0].table)]))
            damage.remember(context.ledger, {*known, *met})
    if met:
        outcome.lines += map(str, met[:_FILES_LISTED])
        if len(met) > _FILES_LISTED:
            outcome.lines.append(f"So are {len(met) - _FILES_LISTED:,} more files.")
        outcome.facts["damaged_files"] = [str(file.location) for file in met]
        outcome.exit_status, outcome.idle = ExitStatus.DAMAGED_INPUT, False
    return outcome
