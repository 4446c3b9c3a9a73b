"""`infer` beside Spark's predict_batch_udf: python -m benchmarks.infer [--size small|large]

Both go from Delta to Delta on all cores, in one warm Spark session whose start is shown apart.
The baseline runs the same LS-LSTM weights in eager torch, at its best batch, and writes only a
label and a confidence; `infer` also writes the runners-up, makes all the counts and answers in
context, which is timed apart too. Flows are synthetic,
none repeats, and weights are untrained. The jobs take turns, and each one's best counts.
"""

import tempfile
from collections.abc import Callable
from datetime import date, timedelta
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.timing import BIN, CORES, JOBS, Cost, chosen_size, cost, seconds
from flowdrift.cli.output import print_table
from flowdrift.model.model import Model
from flowdrift.settings import Settings
from flowdrift.stages.answer.work import answer
from flowdrift.stages.context import Context, DayRange
from flowdrift.stages.infer import infer
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import FLOWS, SEQUENCE_LENGTH
from flowdrift.warehouse.registry import Lineage, ModelRecord
from flowdrift.warehouse.store import Warehouse

SIZES = {"small": 500_000, "large": 5_000_000}
ROUNDS = 2
BUSY_CLIENT = "c" * 15 + "0"
CLASSES = tuple(f"app{number:02}" for number in range(36))
FIRST_DAY = date(2025, 3, 1)
_WARMING_FLOWS = 200_000
_BATCHES = (128, 256, 512, 1024, 2048)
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


def registered(context: Context, network: str) -> ModelRecord:
    weights = Model.untrained(network, CLASSES).to_bytes()
    lineage = Lineage(
        parent_id=None, network=network, classes=list(CLASSES), first_day=FIRST_DAY,
        last_day=FIRST_DAY, sample_set="", samples=0, settings="{}", rules_version=None,
        verdict="first", reason="Untrained.",
    )  # fmt: skip
    return context.registry.register(weights, lineage)


def ours(context: Context, model: ModelRecord, day: date) -> None:
    if context.registry.serving() != model:
        context.registry.promote(model, kind="first", reason="Its turn.")
    infer.run(context, DayRange(day, day, redo=True))


def in_context(context: Context, day: date) -> None:
    answer(context, [day])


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


def add_day(context: Context, count: int, *, skewed: bool = False, labelled: bool = False) -> date:
    day = FIRST_DAY + timedelta(days=len(context.warehouse.rows_by_day(FLOWS)))
    files = CORES * -(-count // (_FILE_FLOWS * CORES))
    for number in range(files):
        flows = synthetic_flows(day, count // files, number, skewed=skewed)
        context.warehouse.append(FLOWS, flows)
        if labelled:
            context.warehouse.append(LABELS, rule_labels(flows.take(np.arange(0, len(flows), 10))))
    return day


def rule_labels(flows: pa.Table) -> pa.Table:
    same = {"source": "rule", "from_queue": False, "held_out": False}
    return pa.table(
        {name: pa.repeat(value, len(flows)) for name, value in same.items()}
        | {"flow_id": flows["flow_id"], "day": flows["day"], "given_at": flows["start_time"]}
        | {"label": np.resize(CLASSES, len(flows))}
    )


def main() -> None:
    flows, network = chosen_size(__doc__, SIZES), Settings().train.network
    with tempfile.TemporaryDirectory() as folder:
        context = Context(Settings(warehouse=folder), Warehouse.open(folder, create=True))
        warming = add_day(context, _WARMING_FLOWS, labelled=True)
        plain, skewed = add_day(context, flows), add_day(context, flows, skewed=True)
        labelled = add_day(context, flows, labelled=True)
        start = cost(lambda: context.spark.range(1).count())
        print(f"Spark's start: {start.seconds:.1f} s, on {CORES} cores.")

        lstm, default = registered(context, "ls-lstm"), registered(context, network)
        weights = context.registry.weights(lstm)
        batch = best_batch(context, weights, warming)
        by_default = partial(ours, context, default)
        jobs = {
            f"predict_batch_udf, batch {batch}": (
                partial(baseline, context, weights, batch),
                plain,
            ),
            "infer, ls-lstm": (partial(ours, context, lstm), plain),
            f"infer, {network}": (by_default, plain),
            "the same, one address with 80%": (by_default, skewed),
            "the same, a tenth has labels": (by_default, labelled),
            "of which context, with no label": (partial(in_context, context), plain),
            "of which context, with labels": (partial(in_context, context), labelled),
        }
        for job, _ in jobs.values():
            job(warming)
        rounds = [[cost(partial(*turn)) for turn in jobs.values()] for _ in range(ROUNDS)]
        report(flows, dict(zip(jobs, zip(*rounds, strict=True), strict=True)))

        flags = ("--warehouse", folder, "--day", plain)
        for command in ((BIN / "flowdrift", "infer"), (BIN / "spark-submit", JOBS / "infer.py")):
            taken = seconds(*command, *flags)
            print(f"{command[0].name}, {flows:,} flows, with every start-up: {taken:.1f} s.")


def report(flows: int, runs: dict[str, tuple[Cost, ...]]) -> None:
    theirs = min(next(iter(runs.values())))
    print_table(
        [
            {
                f"{flows:,} flows": name,
                "seconds": min(costs).seconds,
                "slowest run": max(costs).seconds,
                "CPU seconds": min(costs).cpu_seconds,
                "times the baseline": theirs.seconds / min(costs).seconds,
                "by CPU time": theirs.cpu_seconds / min(costs).cpu_seconds,
            }
            for name, costs in runs.items()
        ]
    )


def best_batch(context: Context, weights: bytes, day: date) -> int:
    """Found through Spark, whose cost for each batch favours larger ones than torch alone does."""
    jobs = {batch: partial(baseline, context, weights, batch, day) for batch in _BATCHES}
    runs = [(cost(job), batch) for _ in range(1 + ROUNDS) for batch, job in jobs.items()]
    return min(runs)[1]


if __name__ == "__main__":
    main()
