"""What the benchmarks share: their option, and how a job or a command is timed."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

import psutil

BIN = Path(sys.executable).parent
JOBS = Path(__file__).parent.parent / "jobs"
CORES = len(os.sched_getaffinity(0))
# spark-submit takes the first Python on the path.
ENVIRONMENT = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}

_COMMAND_RUNS = 2
_READ_ONE_ROW = """
import sys
from flowdrift.settings import Settings
from flowdrift.warehouse.spark import start_session
assert start_session(Settings().spark).read.format("delta").load(sys.argv[1]).head()
"""

Size = TypeVar("Size")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    """Of the whole machine, since Spark's workers come and go."""


def chosen_size(description: str | None, sizes: Mapping[str, Size]) -> Size:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--size", choices=sizes, default="small")
    return sizes[parser.parse_args().size]


def cost(job: Callable[[], object]) -> Cost:
    began, before = time.perf_counter(), psutil.cpu_times()
    job()
    after = psutil.cpu_times()
    return Cost(
        time.perf_counter() - began, after.user + after.system - before.user - before.system
    )


def seconds(*command: object) -> float:
    """The best of a few runs."""

    def run() -> None:
        subprocess.run(list(map(str, command)), check=True, capture_output=True, env=ENVIRONMENT)

    return min(cost(run).seconds for _ in range(_COMMAND_RUNS))


def spark_baseline(table: Path) -> float:
    """The seconds in which spark-submit starts Spark and reads one row of a Delta table."""
    with tempfile.NamedTemporaryFile("w", suffix=".py") as job:
        print(_READ_ONE_ROW, file=job, flush=True)
        return seconds(BIN / "spark-submit", job.name, table)
