"""Metering beside NFStream and ndpiReader: python -m benchmarks.ingest [--size small|large]

Each tool runs as its own process on synthetic captures in the page cache. Its start-up, the cost
of a capture of ten flows, is shown apart and taken off before rates are worked out. ndpiReader
comes with Debian's libndpi-bin. `large` needs 11 GB of disk, and as much free memory.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from rich.console import Console
from rich.table import Table

from benchmarks.bulk_captures import VIDEO, WEB, write_capture, write_open_flows
from benchmarks.timing import BIN, ENVIRONMENT, JOBS, chosen_size
from flowdrift.capture.local import warm_up

# Flows of: web-like traffic, video-like traffic, the capture for Spark, and those open at once.
SIZES = {"small": (10_000, 800, 50_000, 200_000), "large": (50_000, 4_000, 415_000, 1_000_000)}

_NFSTREAMER = """
import sys
from nfstream import NFStreamer
flows = NFStreamer(sys.argv[1], accounting_mode=3, splt_analysis=32, n_dissections=20, n_meters=1)
assert sum(bool(flow.requested_server_name and flow.splt_ps) for flow in flows)
"""
_NOISE = 0.15  # as a share of the start-up
_FLOWDRIFT = BIN / "flowdrift"

Command = Callable[[Path], list[str | Path]]
TOOLS: dict[str, Command] = {
    "NFStreamer": lambda capture: [sys.executable, "-c", _NFSTREAMER, capture],
    "ndpiReader": lambda capture: ["ndpiReader", "-q", "-i", capture],
    "flowdrift flows": lambda capture: [_FLOWDRIFT, "flows", capture, "--out", "flows.parquet"],
    "flowdrift ingest": lambda capture: [_FLOWDRIFT, "ingest", capture],
    "spark-submit ingest": lambda capture: [BIN / "spark-submit", JOBS / "ingest.py", capture],
}


@dataclass(frozen=True)
class Cost:
    cpu_s: float
    wall_s: float
    peak_mb: float


def measure(tool: str, capture: Path, cores: int = 1) -> Cost:
    """In a new folder, and so on a new warehouse."""
    os.sync()
    with capture.open("rb", buffering=0) as file:
        while file.read(1 << 20):
            pass
    cpus = sorted(os.sched_getaffinity(0))[:cores]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        began = time.monotonic()
        process = subprocess.Popen(
            TOOLS[tool](capture),
            cwd=folder,
            env=ENVIRONMENT,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            preexec_fn=lambda: os.sched_setaffinity(0, cpus),
        )
        # Spark's JVM and workers are never waited for, so their time has to be watched.
        watched: dict[int, float] = {}
        peak = 0
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            with suppress(psutil.Error):
                root = psutil.Process(process.pid)
                peak = max(peak, root.memory_info().rss)
                for child in root.children(recursive=True) if "ingest" in tool else ():
                    watched[child.pid] = sum(child.cpu_times()[:2])
            time.sleep(0.1 if "ingest" in tool else 0.01)
        wall = time.monotonic() - began
        _, process.returncode, usage = ended
        if process.returncode:
            errors.seek(0)
            sys.exit(f"{tool} failed:\n{errors.read()}")
    return Cost(usage.ru_utime + usage.ru_stime + sum(watched.values()), wall, peak / 1e6)


def best_of(runs: int, tool: str, capture: Path, cores: int = 1) -> Cost:
    return min((measure(tool, capture, cores) for _ in range(runs)), key=lambda cost: cost.cpu_s)


def compare_meters(folder: Path, tiny: Path, web_flows: int, video_flows: int) -> Table:
    table = Table("traffic", "tool", "start-up CPU s", "CPU s", "Mpkt/CPU s", "x NFStream")
    table.title = "A time within the noise of the start-up gives no rate."
    runs = {"NFStreamer": 1, "ndpiReader": 1, "flowdrift flows": 3}
    if not shutil.which("ndpiReader"):
        table.caption = "ndpiReader is not installed."
        del runs["ndpiReader"]
    start_up = {tool: best_of(3, tool, tiny).cpu_s for tool in runs}
    capture = folder / "meter.pcap"
    for name, traffic, flows in (("web", WEB, web_flows), ("video", VIDEO, video_flows)):
        packets = write_capture(capture, traffic, flows)
        spent = {tool: best_of(n, tool, capture).cpu_s - start_up[tool] for tool, n in runs.items()}
        for tool, cpu_s in spent.items():
            figures = [start_up[tool], cpu_s]
            if cpu_s > _NOISE * start_up[tool]:
                figures += [packets / cpu_s / 1e6, spent["NFStreamer"] / cpu_s]
            described = f"{name}, {capture.stat().st_size / 1e9:.1f} GB"
            table.add_row(described, tool, *(f"{figure:.2f}" for figure in figures))
    capture.unlink()
    return table


def compare_ingest(folder: Path, tiny: Path, flows: int) -> Table:
    table = Table("tool", "GB", "cores", "start-up s", "then s", "Mpkt/CPU s", "driver's MB")
    cases = {
        flows // 10: [("flowdrift ingest", 2)],
        flows: [
            ("flowdrift flows", 1),
            ("flowdrift ingest", 1),
            ("flowdrift ingest", 2),
            ("spark-submit ingest", 2),
        ],
    }
    capture = folder / "ingest.pcap"
    for count, tools in cases.items():
        packets = write_capture(capture, WEB, count)
        for tool, cores in tools:
            # The first reads of a large new file cost the kernel as much as metering it.
            start_up, whole = best_of(2, tool, tiny, cores), best_of(3, tool, capture, cores)
            rate = packets / (whole.cpu_s - start_up.cpu_s) / 1e6
            figures = (start_up.wall_s, whole.wall_s - start_up.wall_s, rate)
            size = f"{capture.stat().st_size / 1e9:.1f}"
            peak = "" if "submit" in tool else f"{whole.peak_mb:.0f}"  # there, the JVM comes first
            table.add_row(tool, size, str(cores), *(f"{each:.2f}" for each in figures), peak)
    capture.unlink()
    return table


def measure_memory(folder: Path, flows: int) -> Table:
    capture = folder / "open.pcap"
    write_open_flows(capture, flows)
    cost = measure("flowdrift flows", capture)
    table = Table("open flows", "tool", "peak MB", "CPU s")
    table.add_row(f"{flows:,}", "flowdrift flows", f"{cost.peak_mb:.0f}", f"{cost.cpu_s:.1f}")
    return table


def main() -> None:
    web_flows, video_flows, spark_flows, open_flows = chosen_size(__doc__, SIZES)
    warm_up()
    console = Console(width=120)
    with tempfile.TemporaryDirectory() as name:
        folder, tiny = Path(name), Path(name, "tiny.pcap")
        write_capture(tiny, WEB, 10)
        console.print(compare_meters(folder, tiny, web_flows, video_flows))
        console.print(compare_ingest(folder, tiny, spark_flows))
        console.print(measure_memory(folder, open_flows))


if __name__ == "__main__":
    main()
