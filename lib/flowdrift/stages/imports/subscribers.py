"""Brings the operator's subscriber maps into the warehouse, before any flow that needs them."""

from dataclasses import replace

import pyarrow.fs as pafs

from flowdrift.errors import InputError
from flowdrift.files.location import Location
from flowdrift.files.subscriber_maps import SubscriberMap
from flowdrift.stages.context import Context
from flowdrift.stages.outcome import Outcome
from flowdrift.warehouse.subscribers import Naming, note_naming

_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")


def refresh(context: Context, named: Location | None = None) -> Outcome:
    """Read the files that are new or have changed, in `named` or in the setting's place."""
    warehouse, settings = context.warehouse, context.settings.ingest
    note_naming(warehouse, settings, set())
    place = named or (settings.subscriber_map and Location.parse(settings.subscriber_map))
    known = Naming.read(warehouse.location).maps
    files = _map_files(place) if place else {}
    due = {file: stamp for file, stamp in files.items() if known.get(str(file)) != stamp}
    if not due:
        return Outcome(["No subscriber map is new."] if named else [], idle=True)
    for file in due:
        SubscriberMap(file)  # a wrong header needs no Spark to tell

    from flowdrift.stages.imports.leases import store_leases

    outcome = store_leases(context, list(due))
    read = known | {str(file): stamp for file, stamp in due.items()}
    replace(Naming.read(warehouse.location), maps=read).write(warehouse.location)
    return outcome


def _map_files(place: Location) -> dict[Location, str]:
    filesystem, path = place.arrow
    found = [filesystem.get_file_info(path)]
    if found[0].type == pafs.FileType.NotFound:
        raise InputError(f"There is no subscriber map at {place}. Check the path.")
    if not found[0].is_file:
        found = [
            file
            for file in filesystem.get_file_info(pafs.FileSelector(path, recursive=True))
            if file.is_file
            and not file.base_name.startswith((".", "_"))
            and any(suffix in file.base_name.lower() for suffix in _SUFFIXES)
        ]
    return {
        Location(place.scheme, place.path + file.path.removeprefix(path)): (
            f"{file.size} {file.mtime_ns}"
        )
        for file in sorted(found, key=lambda file: file.path)
    }
