"""Commands for running flowdrift day after day."""

import click

from flowdrift.cli.options import Call, command
from flowdrift.errors import SettingsError
from flowdrift.stages.outcome import Outcome


@command("nightly", example="nightly --config conf/flowdrift.toml")
def nightly(call: Call) -> Outcome:
    """Do all that is due: ingest, label, infer, drift-window, evolve, report and alerts."""
    from flowdrift.failures import describe
    from flowdrift.files.location import Location
    from flowdrift.stages import nightly
    from flowdrift.stages.operate import announce

    settings = call.settings
    try:
        with call.writing(create=bool(settings.ingest.sources)) as context:
            return nightly.run(context)
    except Exception as error:
        announce.failure(settings, Location.parse(settings.warehouse), describe(error))
        raise


@command("status", example="status")
def status(call: Call) -> Outcome:
    """Show the serving model, the last night, stale days, damaged captures and open drift.

    Exits with 1 if the last night failed or one was missed, or if weights or files are damaged.
    """
    from flowdrift.stages.operate import status

    return status.run(call.reading())


@command("models", example="models 3")
@click.argument("model", required=False)
def models(call: Call, model: str | None) -> Outcome:
    """List the models, or show the lineage of one, by its number or id."""
    from flowdrift.stages.operate import serving

    context = call.reading()
    return serving.describe_model(context, model) if model else serving.list_models(context)


@command("promote", example="promote 3")
@click.argument("model", required=False)
@click.option("--force", is_flag=True, help="Even if it was refused or withdrawn.")
def promote(call: Call, model: str | None, force: bool) -> Outcome:
    """Serve MODEL from now on; by default, the candidate that waits for a person."""
    from flowdrift.stages.operate import serving

    with call.writing() as context:
        return serving.promote(context, model, force=force)


@command("rollback", example="rollback")
@click.option("--to", "model", metavar="MODEL", help="Go back to this one, not the one before.")
def rollback(call: Call, model: str | None) -> Outcome:
    """Withdraw the serving model, and rescore the days that it scored."""
    from flowdrift.stages.operate import serving

    with call.writing() as context:
        return serving.rollback(context, model)


@command("maintain", example="maintain --erase 10.20.0.17 --sensor north")
@click.option(
    "--erase",
    metavar="CLIENT",
    help="Erase this address, prefix, subscriber id or pseudonym, for good.",
)
@click.option("--sensor", metavar="NAME", help="Where the address to erase was seen.")
def maintain(call: Call, erase: str | None, sensor: str | None) -> Outcome:
    """Compact the tables and apply maintain.keep_days; or erase one client everywhere."""
    if erase is not None:
        from flowdrift.stages.operate import erase as erase_stage

        with call.writing() as context:
            return erase_stage.run(context, erase, sensor)
    if sensor:
        raise SettingsError("--sensor goes with --erase.")
    from flowdrift.stages.operate import maintain

    with call.writing() as context:
        return maintain.run(context)
