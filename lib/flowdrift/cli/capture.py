"""Commands that read captures."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from flowdrift.cli.options import Call, command
from flowdrift.errors import SettingsError
from flowdrift.stages.outcome import Outcome

if TYPE_CHECKING:
    from flowdrift.settings.capture import Source

sensor_option = click.option(
    "--sensor",
    metavar="NAME",
    help="The tap that wrote the captures.  [default: as in ingest.sources, else `default`]",
)


def sources_of(call: Call, paths: tuple[str, ...], sensor: str | None) -> "list[Source]":
    """A path inside a source of the settings keeps that source's sensor, as `nightly` would."""
    from flowdrift.files.location import Location
    from flowdrift.settings.capture import Source

    configured = call.settings.ingest.sources
    if not paths and (sensor or not configured):
        raise SettingsError("Name the capture files, folders or URLs to read.")
    roots = {f"{Location.parse(source.path)}/": source.sensor for source in configured}

    def source_at(path: str) -> Source:
        around = [root for root in roots if f"{Location.parse(path)}/".startswith(root)]
        name = sensor or (roots[max(around, key=len)] if around else None)
        return Source(path=path, sensor=name) if name else Source(path=path)

    return [source_at(path) for path in paths] or list(configured)


@command("ingest", example="ingest /data/captures --sensor core-1")
@click.argument("paths", nargs=-1)
@sensor_option
def ingest(call: Call, paths: tuple[str, ...], sensor: str | None) -> Outcome:
    """Read capture files, folders or URLs into the `flows` and `captures` tables.

    With no PATHS, reads the sources in the settings. A capture that was read before adds nothing.
    """
    from flowdrift.capture.files import require_sources
    from flowdrift.stages.ingest.ingest import run

    sources = sources_of(call, paths, sensor)
    require_sources(sources)
    with call.writing(create=True) as context:
        return run(context, sources)


@command("flows", example="flows capture.pcap --out flows.parquet")
@click.argument("paths", nargs=-1, required=True)
@click.option(
    "--out",
    required=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The .parquet or .csv file to write.",
)
@sensor_option
def flows(call: Call, paths: tuple[str, ...], out: Path, sensor: str | None) -> Outcome:
    """Write the flows in captures to one file, with no Spark and no tables."""
    from flowdrift.capture.files import require_sources
    from flowdrift.stages.ingest.flows import run

    sources = sources_of(call, paths, sensor)
    require_sources(sources)
    return run(call.settings, sources, out)
