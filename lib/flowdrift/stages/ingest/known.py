"""What earlier runs have recorded of files and captures."""

from collections.abc import Sequence
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.capture.accounts import Capture, unreadable_id
from flowdrift.capture.files import CaptureFile
from flowdrift.capture.heads import Head
from flowdrift.capture.intake import Heads
from flowdrift.files.location import Location
from flowdrift.settings.capture import Source
from flowdrift.tables.traffic import CAPTURE_FILES, CAPTURES
from flowdrift.warehouse.store import Warehouse

# Release 0.2.0 recorded a sound copy of a damaged capture so, and did not read it.
_IS_REFUSED_COPY = pc.starts_with(pc.coalesce(pc.field("problem"), ""), "a damaged copy, ")


def outdated_placeholders(warehouse: Warehouse, sources: list[Source], heads: Heads) -> set[str]:
    """Rows with no packets, of files that now hold something else or are being tried again."""
    holds = {(f.sensor, f.path): h.capture_id for f, h in heads.items() if isinstance(h, Head)}
    roots = [(source.sensor, f"{Location.parse(source.path)}/") for source in sources]

    def is_outdated(capture_id: str, sensor: str, path: str) -> bool:
        if capture_id == unreadable_id(sensor, path):
            return any(sensor == own and f"{path}/".startswith(root) for own, root in roots)
        return holds.get((sensor, path), capture_id) != capture_id

    rows = warehouse.read(
        CAPTURES, ["capture_id", "sensor", "path"], where=pc.field("packets") == 0
    )
    return {row["capture_id"] for row in rows.to_pylist() if is_outdated(**row)}


def unchanged_files(
    warehouse: Warehouse, files: Sequence[CaptureFile]
) -> dict[CaptureFile, str | None]:
    """Files with the path, size and time that an earlier run saw. They are not opened."""
    listed = {(file.sensor, file.path, file.size, file.modified): file for file in files}
    paths = pa.array([file.path for file in files], pa.string())
    refused = warehouse.read(CAPTURES, ["capture_id"], where=_IS_REFUSED_COPY)["capture_id"]
    wanted = pc.field("path").isin(paths) & ~pc.field("capture_id").isin(refused.combine_chunks())
    unchanged = {}
    for row in warehouse.read(CAPTURE_FILES, where=wanted).to_pylist():
        file = listed.get((row["sensor"], row["path"], row["file_bytes"], row["modified"]))
        if file and (row["capture_id"] or not file.must_be_capture):
            unchanged[file] = row["capture_id"]
    return unchanged


def related_captures(warehouse: Warehouse, heads: Heads) -> list[Capture]:
    """Stored captures that equal one of these files, or begin with the same packet."""
    readable = [head for head in heads.values() if isinstance(head, Head)]
    if not readable:
        return []
    ids = [head.capture_id for head in readable]
    openings = pa.array([head.digests[0] for head in readable if head.digests], pa.int64())
    for batch in warehouse.dataset(CAPTURES).to_batches(["capture_id", "head_digests"]):
        digests = batch["head_digests"]
        rows = pc.list_parent_indices(digests).filter(pc.is_in(digests.flatten(), openings))
        ids += batch["capture_id"].take(rows).to_pylist()
    wanted = pc.field("capture_id").isin(pa.array(ids, pa.string()))
    return warehouse.read(CAPTURES, where=wanted & ~_IS_REFUSED_COPY).to_pylist()


def captures_by_id(
    warehouse: Warehouse, ids: list[str], *, damaged_only: bool = False
) -> list[Capture]:
    wanted = pc.field("capture_id").isin(pa.array(ids, pa.string()))
    if damaged_only:
        wanted &= pc.field("problem").is_valid()
    return warehouse.read(CAPTURES, where=wanted).to_pylist() if ids else []


def captures_between(warehouse: Warehouse, first: datetime, last: datetime) -> list[Capture]:
    """Those that gave flows packets at some time from `first` to `last`."""
    meets = (pc.field("first_packet") <= last) & (pc.field("last_packet") >= first)
    return warehouse.read(CAPTURES, where=meets & (pc.field("packets_in_flows") > 0)).to_pylist()
