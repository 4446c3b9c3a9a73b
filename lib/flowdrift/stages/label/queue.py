"""`label --queue N`: the flows most worth asking about, as a CSV file for a person to fill in."""

from pathlib import Path

from flowdrift.errors import MissingInputError, SettingsError
from flowdrift.files.csv_output import write_csv
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.classification import ANSWERS, PREDICTIONS

MAX_QUESTIONS = 10_000


def run(context: Context, days: DayRange, size: int, out: Path, *, fair: bool = False) -> Outcome:
    """`fair` draws at random, to measure the answers. Else the flows are those that teach most."""
    if not 1 <= size <= MAX_QUESTIONS:
        raise SettingsError(f"--queue takes 1 to {MAX_QUESTIONS:,} flows.")
    if out.exists():
        raise SettingsError(f"{out} exists, and may hold answers. Remove it, or name another file.")
    if not out.parent.is_dir():
        raise SettingsError(f"There is no folder {out.parent}. Make it, or name another file.")
    serving = context.registry.require_serving()
    scored = [
        day
        for day in context.warehouse.rows_by_day(ANSWERS if fair else PREDICTIONS)
        if day in days
    ]
    if not scored:
        raise MissingInputError(f"There are no scored flows {days}. Run `flowdrift infer` first.")
    if not days.redo:
        newer = [day for day in scored if day > serving.last_day]
        scored = (newer or scored)[-context.settings.evolve.max_days :]

    from flowdrift.stages.label import questions

    sheet = (questions.at_random if fair else questions.most_useful)(context, scored, size)
    if not sheet.num_rows:
        return Outcome(["Every scored flow of these days has a label already."], idle=True)
    write_csv(sheet.schema, sheet.to_batches(), out)
    flows = counted(sheet.num_rows, "flow")
    lines = [
        f"Wrote {flows} to {out}, the most useful first.",
        f"Fill in `label` where you can, then run `flowdrift label --file {out}` "
        "and `flowdrift evolve --force`.",
    ]
    if fair:
        lines = [
            f"Wrote {flows} to {out}, drawn at random.",
            "Fill in `label` from the top and skip none; write unknown for an app that is none of "
            f"your classes. Then run `flowdrift label --file {out}` and `flowdrift infer`.",
        ]
    return Outcome(lines, facts={"flows": sheet.num_rows, "file": str(out)})
