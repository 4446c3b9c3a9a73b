"""Each stage of a night as it grows: python -m benchmarks.night [--size small|large]

Four warehouses get the same night: at the usual size, at ten times the flows, at that size with 80%
from one address and one app, and at the usual size after a long history of small days. Each night
has a process and a Spark session of its own. Flows are synthetic, and half have a name that a rule
labels. So the usual large day fills the draws of `evolve`, and that of `train`, whose cap is
lowered to the same number of labels.
"""

import multiprocessing
import re
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from datetime import date, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.infer import BUSY_CLIENT, CLASSES, FIRST_DAY, synthetic_flows
from benchmarks.timing import BIN, JOBS, chosen_size, cost, seconds, spark_baseline
from flowdrift.cli.output import print_table
from flowdrift.files.flow_files import FlowFile
from flowdrift.files.location import Location
from flowdrift.settings import Settings
from flowdrift.stages import drift_window, nightly
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.imports import exports
from flowdrift.stages.infer import infer
from flowdrift.stages.label import label
from flowdrift.stages.learn import evolve, train
from flowdrift.tables.history import MODELS
from flowdrift.warehouse.store import Warehouse

SIZES = {"small": (10_000, 30), "large": (250_000, 365)}  # a usual day's flows; days of history
_FLOWS_OF_AN_OLD_DAY = 400
_FLOWS_OF_A_VISIT = 20


class Case(NamedTuple):
    flows: int
    history: int = 0
    skewed: bool = False


def app_flows(day: date, count: int, skewed: bool) -> pa.Table:
    """Each visit is to one app, which shows in the first lengths of its flows."""
    flows = synthetic_flows(day, count, skewed=skewed)
    apps = np.arange(count) // _FLOWS_OF_A_VISIT % len(CLASSES)
    apps[pc.equal(flows["client"], BUSY_CLIENT).to_numpy()] = 0
    lists = flows["sizes"].combine_chunks()
    sizes, starts = lists.values.to_numpy().copy(), lists.offsets.to_numpy()[:-1]
    for place in range(3):
        sizes[starts + place] = 100 + 30 * apps + place
    names = pa.array([f"{name}.example" for name in CLASSES]).take(
        pa.array(apps, mask=np.arange(count) % 2 > 0)
    )
    return exports.with_columns(
        flows.drop_columns(["flow_id", "day"]),
        sizes=pa.ListArray.from_arrays(lists.offsets, sizes),
        server_name=names,
    )


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """In a process of its own, so that its memory is not counted as the caller's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def write_flows(file: Path, days: Iterable[date], count: int, skewed: bool) -> None:
    pq.write_table(pa.concat_tables(app_flows(day, count, skewed) for day in days), file)


def flow_file(folder: Path, days: list[date], count: int, skewed: bool = False) -> list[FlowFile]:
    apart(write_flows, folder / "in.parquet", days, count, skewed)
    return [FlowFile(Location.parse(folder / "in.parquet"))]


class Timed:
    """A warehouse, and what each stage took in it. The driver's memory is its Python process's."""

    def __init__(self, folder: Path) -> None:
        rules = folder / "rules.csv"
        rules.write_text("name,label\n" + "".join(f"{name}.example,{name}\n" for name in CLASSES))
        cap = Settings().evolve.max_labelled
        settings = {"label": {"rules": str(rules)}, "train": {"max_samples": cap}}
        warehouse = Warehouse.open(folder / "warehouse", create=True)
        self.context = Context(Settings.model_validate(settings), warehouse)
        self.costs: dict[str, float] = {}

    def run(self, name: str, stage: Callable[..., object], *given: object, **flags: bool) -> None:
        Path("/proc/self/clear_refs").write_text("5")  # starts the peak of memory again
        self.costs[f"{name}, s"] = cost(lambda: stage(self.context, *given, **flags)).seconds
        peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
        self.costs[f"{name}, driver's MB"] = int(peak) / 1024


def first_model(folder: Path, case: Case) -> dict[str, float]:
    timed = Timed(folder)
    exports.run(timed.context, flow_file(folder, [FIRST_DAY], case.flows, case.skewed), "")
    label.run(timed.context, DayRange())
    timed.run("train", train.run, DayRange())
    if old_days := [FIRST_DAY + timedelta(number + 1) for number in range(case.history)]:
        exports.run(timed.context, flow_file(folder, old_days, _FLOWS_OF_AN_OLD_DAY), "")
    timed.run("catching up", judge_all)
    return timed.costs


def judge_all(context: Context) -> None:
    for stage in (label, infer, drift_window):
        stage.run(context, DayRange())


def night(folder: Path, case: Case) -> dict[str, float]:
    tonight = flow_file(folder, [FIRST_DAY + timedelta(case.history + 1)], case.flows, case.skewed)
    timed = Timed(folder)
    timed.run("Spark's start", lambda context: context.spark.range(1).count())
    timed.run("import", exports.run, tonight, "")
    for stage in (label, infer, drift_window):
        timed.run(stage.__name__.rpartition(".")[2], stage.run, DayRange())
    timed.run("evolve", evolve.run, DayRange(), force=True)
    timed.run("report and the rest of nightly", nightly.run)
    return timed.costs


def commands(folder: Path) -> dict[str, float]:
    costs = {}
    where = ("--warehouse", folder / "warehouse")
    costs["flowdrift nightly, nothing due, s"] = seconds(BIN / "flowdrift", "nightly", *where)
    submit = (BIN / "spark-submit", JOBS / "nightly.py")
    costs["spark-submit nightly, nothing due, s"] = seconds(*submit, *where)
    query = "SELECT label, count(*) FROM predictions WHERE day = '2025-03-01' GROUP BY label"
    costs["flowdrift sql, one day, s"] = seconds(BIN / "flowdrift", "sql", query, *where)
    return costs


def main() -> None:
    flows, history = chosen_size(__doc__, SIZES)
    cases = {
        f"{flows:,} flows": Case(flows),
        f"{10 * flows:,} flows": Case(10 * flows),
        "the same, skewed": Case(10 * flows, skewed=True),
        f"after {history} days": Case(flows, history),
    }
    results = {}
    with tempfile.TemporaryDirectory() as name:
        for number, (case, size) in enumerate(cases.items()):
            folder = Path(name, str(number))
            folder.mkdir()
            results[case] = apart(first_model, folder, size) | apart(night, folder, size)
            results[case] |= commands(folder)
            print(f"{case}: { {name: round(value, 1) for name, value in results[case].items()} }")
        baseline = spark_baseline(folder / "warehouse" / MODELS.name)
    print(f"Baseline: spark-submit starts Spark and reads one Delta row in {baseline:.1f} s.")
    usual, tenfold, _, later = results.values()
    print_table(
        [
            {"": figure}
            | {case: costs[figure] for case, costs in results.items()}
            | {"tenfold / usual": tenfold[figure] / usual[figure]}
            | {"later / usual": later[figure] / usual[figure]}
            for figure in usual
        ]
    )


if __name__ == "__main__":
    main()
