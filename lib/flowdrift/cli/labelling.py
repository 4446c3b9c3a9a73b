"""Commands that bring in flows and labels."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from flowdrift.cli.options import Call, command, day_options
from flowdrift.errors import SettingsError
from flowdrift.stages.outcome import Outcome

if TYPE_CHECKING:
    from flowdrift.stages.context import DayRange


@command("import", example="import flows.parquet --sensor north")
@click.argument("files", nargs=-1, metavar="FILE...")
@click.option("--by-app", metavar="FOLDER", help="A folder with a folder of captures for each app.")
@click.option("--subscribers", metavar="PATH", help="A map of who held which address when.")
@click.option("--sensor", default="default", show_default=True, help="For rows that name none.")
def import_flows(
    call: Call, files: tuple[str, ...], by_app: str | None, subscribers: str | None, sensor: str
) -> Outcome:
    """Add flows that were metered elsewhere; a `label` column goes to the labels.

    Reads Parquet and CSV in flowdrift's own columns, or as NFStream, ipfixprobe and CESNET's
    DataZoo export them.
    """
    from flowdrift.files.flow_files import FlowFile
    from flowdrift.files.location import Location

    if sum(map(bool, (files, by_app, subscribers))) != 1:
        raise SettingsError("Name the files to import, or --by-app, or --subscribers: one of them.")
    if subscribers:
        from flowdrift.stages.imports.subscribers import refresh

        with call.writing(create=True) as context:
            return refresh(context, Location.parse(subscribers))
    if by_app:
        from flowdrift.stages.imports import by_app as import_apps

        apps = import_apps.app_folders(Location.parse(by_app))
        with call.writing(create=True) as context:
            return import_apps.run(context, apps, sensor)
    opened = [FlowFile(Location.parse(file)) for file in files]

    from flowdrift.stages.imports import exports

    with call.writing(create=True) as context:
        return exports.run(context, opened, sensor)


@command("label", example="label --rules conf/name_rules.csv")
@click.option("--rules", metavar="FILE", help="Put these server-name rules in force.")
@click.option("--file", metavar="FILE", help="Add the labels of a CSV with flow_id and label.")
@click.option(
    "--source",
    type=click.Choice(["analyst", "gold"]),
    help="Whose labels --file holds.  [default: analyst for answers to the queue, else gold]",
)
@click.option("--suggest", type=Path, metavar="FILE", help="Draft rules from the busiest names.")
@click.option("--queue", type=click.IntRange(1), metavar="N", help="List N flows worth labelling.")
@click.option("--fair", is_flag=True, help="Draw the queue at random, to measure the answers.")
@click.option(
    "--out", type=Path, default="queue.csv", show_default=True, help="Where --queue goes."
)
@day_options
def label(
    call: Call,
    days: "DayRange",
    rules: str | None,
    file: str | None,
    source: str | None,
    suggest: Path | None,
    queue: int | None,
    fair: bool,
    out: Path,
) -> Outcome:
    """Label flows by name rules and nDPI's catalogue, or from a file."""
    from flowdrift.files.location import Location

    if sum(map(bool, (rules or file, suggest, queue))) > 1:
        raise SettingsError("--suggest and --queue each need a call of their own.")
    if fair and not queue:
        raise SettingsError("--fair goes with --queue N.")
    if suggest:
        from flowdrift.stages.label import suggest as suggest_rules

        return suggest_rules.run(call.reading(), days, suggest)
    if queue:
        from flowdrift.stages.label import queue as queue_stage

        return queue_stage.run(call.reading(), days, queue, out, fair=fair)

    from flowdrift.files.label_files import read_rules
    from flowdrift.stages.around_damage import around_damage
    from flowdrift.stages.label import label as label_stage

    rules_file = Location.parse(rules) if rules else None
    if rules_file:
        read_rules(rules_file)  # so that a fault in either file leaves the tables alone
    given = None
    with call.writing() as context:
        if file:
            from flowdrift.stages.label import given as given_labels

            given = given_labels.run(context, Location.parse(file), source)
        by_rules = around_damage(context, lambda c, d: label_stage.run(c, d, rules_file), days)
    if given is None:
        return by_rules
    if not by_rules.idle:
        given.lines += by_rules.lines
    given.exit_status = given.exit_status or by_rules.exit_status
    return given
