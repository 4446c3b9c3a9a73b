"""Runs a flowdrift command, and kills it with its JVM after the first write that is new to SEEN.

Run again and again, it dies once after each write of the command, and in the end finishes.
Usage: doomed.py SEEN COMMAND...
"""

import os
import signal
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from flowdrift.cli import main
from flowdrift.files.location import Location
from flowdrift.warehouse import commits
from flowdrift.warehouse.ledger import Ledger


@contextmanager
def after_a_new_write(seen_file, die):
    """Every commit to Delta ends in `_make_durable`; all other records use `write_bytes`."""
    writes, has_died = Counter(), []

    def watched(owner, name, describe):
        original = getattr(owner, name)

        def write(target, *arguments, **options):
            original(target, *arguments, **options)
            if has_died or (what := describe(target)) == "runs":  # Ledger.save tells those apart
                return
            writes[what] += 1
            point, seen = f"{what} #{writes[what]}", seen_file.read_text().splitlines()
            if point not in seen:
                seen_file.write_text("\n".join([*seen, point]))
                has_died.append(point)
                die()

        return patch.object(owner, name, write)

    with (
        watched(commits, "_make_durable", lambda folder: Path(folder.path).name),
        watched(Location, "write_bytes", lambda file: Path(file.path).name),
        watched(Ledger, "save", _newest_entry),
    ):
        yield


def _newest_entry(ledger):
    run = max(ledger.runs, key=lambda run: run.finished_at or run.started_at)
    return f"runs: {run.stage} {run.outcome}"


if __name__ == "__main__":
    with after_a_new_write(Path(sys.argv[1]), lambda: os.killpg(0, signal.SIGKILL)):
        sys.exit(main(sys.argv[2:]))
