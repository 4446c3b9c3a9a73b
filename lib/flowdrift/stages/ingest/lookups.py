"""Keeps the last hour's DNS answers from one run for the next, outside the tables.

They name no client, only a keyed hash of a client and a server together. Losing them costs no
flow, only some inferred names, so they need no commit.
"""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.fs as pafs

from flowdrift.capture.notes import MEMORY_US, Notes
from flowdrift.capture.pieces import Parcel, Rules, Span, widened
from flowdrift.files.location import Location
from flowdrift.warehouse.store import Warehouse

_KEPT_FOR = timedelta(days=7)
_SUFFIX = ".notes"
_SCHEMA = pa.schema({"sensor": pa.string(), "notes": pa.large_binary()})


def folder_of(warehouse: Warehouse) -> Location:
    return warehouse.location / "_lookups"


def remember(folder: Location, notes: Sequence[tuple[str, Notes]]) -> None:
    """One file for these sensors' notes, named after the time that they span."""
    times = [own.records["time"] for _, own in notes if len(own.records)]
    if not times:
        return
    first, last = min(own.min() for own in times), max(own.max() for own in times)
    rows = [{"sensor": sensor, "notes": own.encode()} for sensor, own in notes]
    data = pa.RecordBatch.from_pylist(rows, _SCHEMA).serialize().to_pybytes()
    (folder / f"{first}_{last}_{uuid.uuid4().hex}{_SUFFIX}").write_bytes(data, private=True)


def files_before(warehouse: Warehouse, spans: Mapping[str, list[Span]]) -> list[Location]:
    """Those that may tell of these stretches of capture."""
    wanted = widened((span for own in spans.values() for span in own), 0)
    files = []
    for file in _files(warehouse):
        if file.base_name.endswith(_SUFFIX):
            first, last = map(int, file.base_name.split("_")[:2])
            if any(first <= end and start <= last + MEMORY_US for start, end in wanted):
                files.append(folder_of(warehouse) / file.base_name)
    return files


def recall(file: Location, sensors: set[str], rules: Rules) -> Iterator[Parcel]:
    try:
        rows = pa.ipc.read_record_batch(pa.py_buffer(file.read_bytes()), _SCHEMA).to_pylist()
    except (OSError, pa.ArrowException):  # damaged, or another account's
        return
    for row in rows:
        if row["sensor"] in sensors:
            yield from Notes.decode([row["notes"]]).parcels(0, row["sensor"], rules)


def forget(warehouse: Warehouse, *, everything: bool = False) -> None:
    """Those that were written a week ago, or all."""
    filesystem, _ = warehouse.location.arrow
    for file in _files(warehouse):
        if everything or file.mtime < datetime.now(UTC) - _KEPT_FOR:
            filesystem.delete_file(file.path)


def _files(warehouse: Warehouse) -> list[pafs.FileInfo]:
    filesystem, path = folder_of(warehouse).arrow
    return filesystem.get_file_info(pafs.FileSelector(path, allow_not_found=True))
