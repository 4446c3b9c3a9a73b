"""`import --by-app`: captures made of one app at a time, as labelled flows."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs as pafs

from flowdrift.capture.local import FLOW_ROWS
from flowdrift.errors import InputError
from flowdrift.files.location import Location
from flowdrift.policy.labels.background import is_background
from flowdrift.policy.labels.labeller import Labeller
from flowdrift.policy.labels.name_rules import NameRules
from flowdrift.settings.capture import Source
from flowdrift.stages.context import Context
from flowdrift.stages.imports.exports import add_flows
from flowdrift.stages.imports.staging import with_columns
from flowdrift.stages.ingest.flows import read_captures
from flowdrift.stages.ingest.summary import describe_captures
from flowdrift.stages.outcome import Outcome
from flowdrift.warehouse.rule_sets import catalogue


def app_folders(folder: Location) -> dict[str, Location]:
    filesystem, path = folder.arrow
    if filesystem.get_file_info(path).type != pafs.FileType.Directory:
        raise InputError(f"There is no folder at {folder}. Check the path.")
    entries = filesystem.get_file_info(pafs.FileSelector(path))
    names = sorted(entry.base_name for entry in entries if entry.type == pafs.FileType.Directory)
    apps = {name: folder / name for name in names if not name.startswith((".", "__MACOSX"))}
    if not apps:
        raise InputError(
            f"{folder} has no subfolders. Put each app's captures in one that is named after it."
        )
    return apps


def run(context: Context, apps: dict[str, Location], sensor: str) -> Outcome:
    captures = []
    by_catalogue = Labeller(NameRules(()), catalogue())

    def flows_of(app: str) -> Iterator[pa.Table]:
        metered = read_captures(context.settings, [Source(path=str(apps[app]), sensor=sensor)])
        captures.extend(metered.captures)
        flows = pa.Table.from_batches(metered.batches(), FLOW_ROWS)
        is_others = is_background(by_catalogue.labels_of(flows), flows["bytes"], app)
        # The test phone is no subscriber. As one client, all or none of it would be held out.
        nobody = pa.nulls(flows.num_rows, pa.string())
        yield with_columns(flows, label=pc.if_else(is_others, None, app), client=nobody)

    added = add_flows(context, map(flows_of, apps))
    outcome = describe_captures(captures)
    outcome.lines = added.lines + outcome.lines
    outcome.facts |= added.facts
    outcome.tables |= added.tables
    outcome.exit_status = max(outcome.exit_status, added.exit_status)
    return outcome
