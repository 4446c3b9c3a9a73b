"""Runs a flowdrift command, and kills it with its JVM after the first write that is new to SEEN.

Run again and again, it dies once after each write of the command, and in the end finishes.
Usage: doomed.py SEEN COMMAND...
"""

import os
import signal
import sys
from collections import Counter
from pathlib import Path

from deltalake import DeltaTable

from flowdrift.cli import main
from flowdrift.files.location import Location
from flowdrift.tables.history import RUNS
from flowdrift.warehouse.frames import Frames
from flowdrift.warehouse.store import Warehouse

seen_file = Path(sys.argv[1])
writes = Counter()


def die_after(owner, method, describe):
    original = getattr(owner, method)

    def doomed(self, *arguments, **options):
        original(self, *arguments, **options)  # none of these returns anything
        what = describe(self, *arguments)
        writes[what] += 1
        point, seen = f"{what} #{writes[what]}", seen_file.read_text().splitlines()
        if point not in seen:
            seen_file.write_text("\n".join([*seen, point]))
            os.killpg(0, signal.SIGKILL)

    setattr(owner, method, doomed)


def table_written(_, table, rows, *rest):
    if table is RUNS:
        return f"runs: {rows[-1]['stage']} {rows[-1]['outcome']}"
    return table.name


for method in ("append", "replace", "upsert", "delete"):
    die_after(Warehouse, method, table_written)
for method in ("append", "replace", "upsert"):
    die_after(Frames, method, table_written)
die_after(DeltaTable, "create_write_transaction", lambda table, *_: Path(table.table_uri).name)
die_after(Location, "write_bytes", lambda file, _: Path(file.path).name)

sys.exit(main(sys.argv[2:]))
