"""`import`: flows that were metered elsewhere, to `flows` and `labels`."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.capture.addresses import pack_all
from flowdrift.capture.pseudonyms import PSEUDONYM_PATTERN, Pseudonyms
from flowdrift.errors import ExitStatus, InputError
from flowdrift.files.flow_files import FlowFile
from flowdrift.policy.calendar import latest_possible_day
from flowdrift.stages.context import Context
from flowdrift.stages.imports import subscribers
from flowdrift.stages.imports.spark import commit
from flowdrift.stages.imports.staging import Staged, staging, with_columns
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.warehouse.key import open_pseudonyms
from flowdrift.warehouse.sensors import remember_sensors


def run(context: Context, files: Sequence[FlowFile], sensor: str) -> Outcome:
    maps = subscribers.refresh(context)
    pseudonyms = open_pseudonyms(context.warehouse.location, context.settings)
    zone = context.warehouse.time_zone
    sources = [_hide_subscribers(file, zone, sensor, pseudonyms) for file in files]
    outcome = add_flows(context, sources)
    outcome.lines += sorted({file.format.caveat for file in files} - {""}) + maps.lines
    outcome.tables |= maps.tables
    outcome.exit_status = max(outcome.exit_status, maps.exit_status)
    return outcome


def _hide_subscribers(
    file: FlowFile, time_zone: str, sensor: str, pseudonyms: Pseudonyms
) -> Iterator[pa.Table]:
    for batch in file.batches(time_zone, lambda texts: pseudonyms.is_subscriber(pack_all(texts))):
        sensors = batch["sensor"].fill_null(sensor)
        for name in sensors.unique().to_pylist():
            flows = batch.filter(pc.equal(sensors, name))
            columns = dict(zip(flows.column_names, flows.columns, strict=True))
            # Release 0.2.0 wrote no such column, and left some subscribers in `server_ip`.
            is_old = file.holds_pseudonyms and "inferred_name" not in file.columns
            hidden = pseudonyms.hide_texts(columns, name, trusts_ids=not is_old)
            if file.holds_pseudonyms:
                for column in ("client", "server_ip"):
                    is_pseudonym = pc.match_substring_regex(flows[column], PSEUDONYM_PATTERN)
                    is_pseudonym = is_pseudonym.fill_null(False)
                    hidden[column] = pc.if_else(is_pseudonym, flows[column], hidden[column])
            openers = pack_all(pc.coalesce(flows["client"], flows["client_ip"]))
            yield with_columns(
                flows,
                sensor=pa.repeat(name, flows.num_rows),
                whole_address=pseudonyms.of_whole_addresses(openers, name),
                **hidden,
            )


def add_flows(context: Context, sources: Iterable[Iterable[pa.Table]]) -> Outcome:
    with staging(context, sources) as staged:
        if not (staged.rows_by_day or staged.set_aside):
            raise InputError("The input holds no TCP or UDP flow. Check that it is the right one.")
        remember_sensors(context.warehouse, staged.sensors)
        added, labels = commit(context, staged) if staged.rows_by_day else (0, 0)

    days = sorted(staged.rows_by_day)
    known = staged.rows_by_day.total() - added
    span = f" of {counted(len(days), 'day')} ({days[0]} to {days[-1]})" if days else ""
    outcome = Outcome(
        [
            f"Imported {counted(added, 'flow')} and {counted(labels, 'label')}{span}."
            + (f" {known:,} flows were there already." if known else "")
        ],
        facts={"flows_added": added, "flows_known": known, "labels_added": labels, "days": days},
    )
    if staged.other_protocols:
        outcome.lines.append(f"Left out {counted(staged.other_protocols, 'row')}: not TCP or UDP.")
    if staged.set_aside:
        _list_set_aside(staged, outcome)
    return outcome


def _list_set_aside(staged: Staged, outcome: Outcome) -> None:
    outcome.lines.append(
        f"Set aside {counted(staged.set_aside.total(), 'flow')}. Correct a time that lies in the "
        "future, and import the file again. A retired day stays closed."
    )
    outcome.tables["set_aside"] = [
        {"day": day, "flows": flows, "why": "future" if day > latest_possible_day() else "retired"}
        for day, flows in sorted(staged.set_aside.items())
    ]
    outcome.exit_status = ExitStatus.DAMAGED_INPUT
