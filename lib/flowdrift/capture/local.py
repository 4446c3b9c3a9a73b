"""Captures to flows in this process, with no Spark and no tables."""

import logging
import os
import struct
import tempfile
import time
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

import pyarrow as pa

from flowdrift.capture.accounts import Capture
from flowdrift.capture.files import list_files, no_captures_error, require_sources
from flowdrift.capture.intake import Intake, read_heads
from flowdrift.capture.meter import meter_task
from flowdrift.capture.notes import STEPS
from flowdrift.capture.pieces import (
    Kind,
    Parcel,
    Report,
    Rules,
    Task,
    bucket_bits_for,
    whole_buckets,
)
from flowdrift.capture.pseudonyms import Pseudonyms
from flowdrift.capture.rows import stitch_parcels
from flowdrift.settings.capture import IngestSettings, Source
from flowdrift.tables.traffic import FLOWS

FLOW_ROWS = FLOWS.arrow_schema.remove(FLOWS.arrow_schema.get_field_index("meter_state"))

_IN_MEMORY_BYTES = 64 << 20
_ONE_TASK = 1 << 62
_PROGRESS_EVERY_S = 10

log = logging.getLogger(__name__)


class CaptureFlows:
    """The flows in some captures. Making one reads the files; `batches` then gives the rows.

    Parts beyond what memory should hold wait in a temporary file that has no name.
    `task_bytes` and `table_flows` change how the work is cut up, and never the flows.
    """

    def __init__(
        self,
        sources: Iterable[Source],
        pseudonyms: Pseudonyms,
        settings: IngestSettings,
        time_zone: str = "UTC",
        *,
        task_bytes: int = _ONE_TASK,
        table_flows: int = Rules.table_flows,
    ) -> None:
        sources = list(sources)
        require_sources(sources)
        files = list_files(sources)
        rules = Rules.of(pseudonyms, settings, time_zone, bucket_bits_for(files))
        self._rules = replace(rules, table_flows=table_flows)
        self._spool: IO[bytes] = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._places: dict[tuple[str, int, Kind], array[int]] = defaultdict(lambda: array("q"))
        self._packets, self._told_at = 0, time.monotonic()
        self._intake = Intake(read_heads(files))
        self._intake.read(self._run_tasks, cores=1, task_bytes=task_bytes)
        if not self.captures:
            raise no_captures_error(sources)

    @property
    def captures(self) -> list[Capture]:
        """A row of `captures` for each file; `problem` tells of damage or a refusal."""
        return list(self._intake.captures.values())

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Rows in the schema FLOW_ROWS, each batch in order of time. It can be called once."""
        with self._spool:
            for step in STEPS if self._intake.has_answers else ():
                for sensor, group in whole_buckets(self._parcels(step.reads)):
                    for parcel in step(group).parcels(sensor, self._rules):
                        self._put_by(parcel)
            for stitched in stitch_parcels(self._parcels(Kind.PARTS, Kind.HINTS), self._rules):
                yield stitched.flows.drop_columns("meter_state").sort_by("start_time")

    def _run_tasks(self, tasks: list[Task]) -> Iterator[Report]:
        for task in tasks:
            for result in meter_task(task, self._rules, self._count):
                if isinstance(result, Report):
                    yield result
                else:
                    self._put_by(result)

    def _put_by(self, parcel: Parcel) -> None:
        place = (parcel.piece, self._spool.seek(0, os.SEEK_END), len(parcel.data))
        self._places[parcel.sensor, parcel.bucket, parcel.kind].extend(place)
        self._spool.write(parcel.data)

    def _count(self, packets: int) -> None:
        self._packets += packets
        if time.monotonic() > self._told_at + _PROGRESS_EVERY_S:
            self._told_at = time.monotonic()
            log.info(f"Read {self._packets:,} packets so far.")

    def _parcels(self, *kinds: Kind) -> Iterator[Parcel]:
        for sensor, bucket, kind in sorted(key for key in self._places if key[2] in kinds):
            places = self._places[sensor, bucket, kind]
            for piece, offset, size in zip(places[::3], places[1::3], places[2::3], strict=True):
                if piece not in self._intake.revoked:
                    self._spool.seek(offset)
                    yield Parcel(piece, sensor, bucket, self._spool.read(size), kind)


def warm_up() -> None:
    """Compile every kernel into Numba's cache, by reading a capture of one UDP packet."""
    header = struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65_535, 101)
    packet = struct.pack("!BxH4xBB2x8x4H", 0x45, 29, 64, 17, 50_000, 53, 9, 0) + b"x"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "one.pcap")
        path.write_bytes(header + struct.pack("<4I", 0, 0, len(packet), len(packet)) + packet)
        settings = IngestSettings()
        list(
            CaptureFlows([Source(path=str(path))], Pseudonyms.of(b"", settings), settings).batches()
        )
