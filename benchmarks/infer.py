"""`infer` beside Spark's predict_batch_udf: python -m benchmarks.infer [--size small|large]

Both go from Delta to Delta on all cores, in one warm Spark session whose start is shown apart.
The baseline runs the same LS-LSTM weights in eager torch, at its best batch, and writes only a
label and a confidence; `infer` also writes the runners-up and makes all the counts. Flows are
synthetic, none repeats, and weights are untrained. The baseline is slow, so it gets fewer flows,
and its time is carried to the other sizes along the line through that job and one of 1,000 flows.
"""

import argparse
import os
import resource
import tempfile
import time
from collections.abc import Callable
from datetime import date, timedelta
from functools import partial

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.drift import BIN, JOBS, seconds
from flowdrift.cli.output import print_table
from flowdrift.model.model import Model
from flowdrift.settings import Settings
from flowdrift.stages import infer
from flowdrift.stages.context import Context, DayRange
from flowdrift.tables.traffic import FLOWS, SEQUENCE_LENGTH
from flowdrift.warehouse.registry import Lineage
from flowdrift.warehouse.store import Warehouse

SIZES = {
    "small": (100_000, 500_000),
    "large": (500_000, 5_000_000),
}  # the baseline's flows, and ours
CLASSES = tuple(f"app{number:02}" for number in range(36))
FIRST_DAY = date(2025, 3, 1)
TINY = 1000
_FILE_FLOWS = 250_000


def synthetic_flows(day: date, count: int, seed: int = 0, *, skewed: bool = False) -> pa.Table:
    """Visits of 20 flows with 10 to 32 packets. If skewed, four in five are one client's, alike."""
    random = np.random.default_rng([day.toordinal(), seed])
    lengths = np.minimum(10 + random.exponential(14, count).astype(np.int32), SEQUENCE_LENGTH)
    offsets = np.r_[0, lengths.cumsum()].astype(np.int32)
    sizes = random.integers(20, 1460, offsets[-1], np.int32) * random.choice(
        np.int32([-1, 1]), offsets[-1]
    )
    visit = seed * count + np.arange(count) // 20
    client = visit.copy()
    if skewed:
        is_heavy = np.arange(count) % 5 > 0
        client[is_heavy] = 0
        sizes[np.repeat(is_heavy, lengths)] = 517
    return pa.table(
        {
            "flow_id": np.frombuffer(random.bytes(16 * count).hex().encode(), "S32"),
            "sensor": pa.repeat("north", count),
            "day": pa.repeat(day, count),
            "start_time": np.datetime64(day, "s") + visit * 7919 % 86_400,
            "client": pc.utf8_lpad(pa.array(client).cast(pa.string()), 16, "c"),
            "saw_start": pa.repeat(True, count),
            "sizes": pa.ListArray.from_arrays(offsets, sizes),
            "gaps_ms": pa.ListArray.from_arrays(
                offsets, random.exponential(30, offsets[-1]).round()
            ),
        }
    )


def serve(context: Context, network: str) -> bytes:
    weights = Model.untrained(network, CLASSES).to_bytes()
    lineage = Lineage(
        parent_id=None, network=network, classes=list(CLASSES), first_day=FIRST_DAY,
        last_day=FIRST_DAY, sample_set="", samples=0, settings="{}", rules_version=None,
        verdict="first", reason="Untrained.",
    )  # fmt: skip
    context.registry.register(weights, lineage)
    return weights


def ours(context: Context, day: date) -> None:
    infer.run(context, DayRange(day, day, redo=True))


def baseline(context: Context, weights: bytes, batch: int, day: date) -> None:
    from pyspark.ml.functions import predict_batch_udf
    from pyspark.sql import functions as F
    from pyspark.sql.types import DoubleType, StringType, StructType

    packets = Model.from_bytes(weights).network.shape["packets"]

    def load() -> Callable[[np.ndarray], dict[str, np.ndarray]]:
        import torch

        model = Model.from_bytes(weights)
        network, names = model.network.eval(), np.array(model.classes)

        @torch.inference_mode()
        def predict(sizes: np.ndarray) -> dict[str, np.ndarray]:
            rows = torch.from_numpy(sizes)
            confidence, best = network(network.tokens(rows, rows)).softmax(1).max(1)
            return {"label": names[best.numpy()], "confidence": confidence.double().numpy()}

        return predict

    answer = StructType().add("label", StringType()).add("confidence", DoubleType())
    predict = predict_batch_udf(
        load, return_type=answer, batch_size=batch, input_tensor_shapes=[[packets]]
    )
    padded = F.slice(F.concat("sizes", F.array_repeat(F.lit(0), packets)), 1, packets)
    kept = ("flow_id", "day", "start_time", "client")
    scored = context.frames.read(FLOWS, [day]).select(*kept, predict(padded).alias("answer"))
    writer = scored.select(*kept, "answer.*").write.format("delta").mode("overwrite")
    writer.save(str(context.warehouse.location / "baseline"))


def cost(job: Callable[[date], None], day: date) -> np.ndarray:
    """Seconds on the clock, and CPU seconds of the whole machine, since workers come and go."""

    def now() -> np.ndarray:
        times = psutil.cpu_times()
        return np.array([time.perf_counter(), times.user + times.system])

    before = now()
    job(day)
    return now() - before


def add_day(context: Context, count: int, *, skewed: bool = False) -> date:
    day = FIRST_DAY + timedelta(days=len(context.warehouse.rows_by_day(FLOWS)))
    cores = len(os.sched_getaffinity(0))
    files = cores * -(-count // (_FILE_FLOWS * cores))
    for number in range(files):
        context.warehouse.append(FLOWS, synthetic_flows(day, count // files, number, skewed=skewed))
    return day


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="small")
    few, many = SIZES[parser.parse_args().size]
    with tempfile.TemporaryDirectory() as folder:
        context = Context(Settings(warehouse=folder), Warehouse.open(folder, create=True))
        days = {
            count: add_day(context, count)
            for count in dict.fromkeys((TINY, few // 5, few, many // 10, many))
        }
        skewed = add_day(context, few, skewed=True)
        start = cost(lambda _: context.spark.range(1).count(), FIRST_DAY)
        print(f"Spark's start: {start[0]:.1f} s, on {len(os.sched_getaffinity(0))} cores.")
        weights = serve(context, "ls-lstm")
        batch = best_batch(weights)
        theirs = partial(baseline, context, weights, batch)
        theirs(days[few // 5])  # warms the JVM and every worker
        fixed = np.minimum(cost(theirs, days[TINY]), cost(theirs, days[TINY]))
        each = (cost(theirs, days[few]) - fixed) / (few - TINY)

        def row(job: str, flows: int, taken: np.ndarray) -> dict:
            gain = (fixed + each * (flows - TINY)) / taken
            return {
                "job": job,
                "flows": flows,
                "seconds": taken[0],
                "CPU seconds": taken[1],
                "flows/s": round(flows / taken[0]),
                "times the baseline": gain[0],
                "by CPU time": gain[1],
                "driver peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
            }

        rows = [row(f"predict_batch_udf, batch {batch}", few, fixed + each * (few - TINY))]
        job = partial(ours, context)
        job(skewed)
        rows.append(row("infer, ls-lstm", many, cost(job, days[many])))
        network = Settings().train.network
        serve(context, network)
        job(skewed)
        rows += [row(f"infer, {network}", n, cost(job, days[n])) for n in (many // 10, many)]
        rows.append(row(f"infer, {network}, one address with 80%", few, cost(job, skewed)))
        flags = ("--warehouse", folder, "--day", days[many])
        for command in ((BIN / "flowdrift", "infer"), (BIN / "spark-submit", JOBS / "infer.py")):
            taken = seconds(*command, *flags)
            print(f"{command[0].name}, {many:,} flows, with every start-up: {taken:.1f} s.")
    print_table(rows)


def best_batch(weights: bytes) -> int:
    import torch

    torch.set_num_threads(1)
    network = Model.from_bytes(weights).network.eval()
    tokens = torch.randint(3000, (8192, network.shape["packets"]))

    @torch.inference_mode()
    def taken(batch: int) -> float:
        before = time.process_time()
        for part in tokens.split(batch):
            network(part)
        return time.process_time() - before

    return min((128, 256, 512, 1024, 2048), key=lambda batch: min(taken(batch), taken(batch)))


if __name__ == "__main__":
    main()
