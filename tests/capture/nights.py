"""What `ingest` does from night to night, with lists in place of Spark and the tables."""

import pyarrow as pa

from flowdrift.capture.files import list_files
from flowdrift.capture.intake import Intake, read_heads
from flowdrift.capture.meter import meter_task
from flowdrift.capture.pieces import Kind, Parcel, Report, Rules
from flowdrift.capture.rows import stitch_parcels
from flowdrift.settings.capture import IngestSettings, Source
from flowdrift.tables.traffic import FLOWS
from tests.capture import wire

RULES = Rules.of(wire.PSEUDONYMS, IngestSettings(), "UTC", bucket_bits=1)


class Nights:
    def __init__(self, folder, flows=(), keeps_files=False):
        self.folder, self.flows, self.captures = folder, list(flows), {}
        self._keeps_files = keeps_files

    def take(self, *contents):
        """Each file on a night of its own. Unless they are kept, it overwrites the one before."""
        for night, content in enumerate(contents):
            folder = wire.write_files(self.folder / str(night * self._keeps_files), content)
            self._night(list_files([Source(path=str(folder))]))
        return self

    def _night(self, files):
        parcels, known = [], list(self.captures.values())

        def run_tasks(tasks):
            results = [result for task in tasks for result in meter_task(task, RULES)]
            parcels.extend(r._replace(bucket=0) for r in results if isinstance(r, Parcel))
            return [result for result in results if isinstance(result, Report)]

        intake = Intake(read_heads(files), known, stored_between=lambda *_: known)
        intake.read(run_tasks, cores=1)
        self.captures = {n: c for n, c in self.captures.items() if n not in intake.superseded}
        self.captures |= intake.captures
        stored = pa.RecordBatch.from_pylist(self.flows, FLOWS.arrow_schema).serialize().to_pybytes()
        parcels = [parcel for parcel in parcels if parcel.piece not in intake.revoked]
        parcels.append(Parcel(0, "default", 0, stored, Kind.STORED_ROWS))
        self.flows = wire.in_order(
            row
            for stitched in stitch_parcels(parcels, RULES)
            for row in stitched.flows.to_pylist() + stitched.unchanged.to_pylist()
        )
