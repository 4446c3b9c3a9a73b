"""Scoring and training on the CPU, with no Spark: python -m benchmarks.models [--size small|large]

The flows are synthetic. Scoring and fine-tuning are timed in CPU seconds of one thread, and ranks
by the clock, with their start-up taken off. Ranks take turns, and each case's best counts.
"""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from rich.console import Console
from rich.table import Table

from benchmarks.timing import chosen_size, cost
from flowdrift.backtest.flows import Calendar
from flowdrift.backtest.replay import Replay
from flowdrift.model.model import Model
from flowdrift.model.scorer import Scorer
from flowdrift.model.sequences import Sequences
from flowdrift.policy.learning.silver import labelled_samples
from flowdrift.settings import Settings
from flowdrift.settings.learning import PAPER_RECIPE, TrainSettings
from flowdrift.training.fitting import fit
from flowdrift.training.launch import launch
from flowdrift.training.samples import SampleSet
from tests.training.jobs import make_job
from tests.training.made_up_flows import DAYS, day_of_flows, labelled

SIZES = {"small": 40_000, "large": 400_000}  # flows a day
APPS = tuple(f"app{number}" for number in range(36))
SPARK_BATCH = 10_000
PAPERS_SILVER_SHARE = 0.42  # the least in its Table III, and so its fastest case
PAPERS_EPOCHS_TIMED = 1
LABELLED_FLOWS = 40_000
RANK_ROUNDS = 2
_STEPS_OF_AN_EPOCH = 8

Line = tuple[str, str, float, float]


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def best_of_three(work: Callable[[], object]) -> float:
    return min(cpu_seconds(work) for _ in range(3))


def a_day(day, flows: int, **options) -> pa.Table:
    return day_of_flows(day, apps=APPS, clients=flows // 16, per_client=16, packets=17, **options)


def scoring(flows: pa.Table) -> list[Line]:
    lstm, default = (Model.untrained(name, APPS) for name in ("ls-lstm", "burstnet"))
    sequences = Sequences.from_arrow(flows)
    tokens = lstm.network.tokens(sequences.sizes, sequences.gaps_ms)

    @torch.inference_mode()
    def eager(batch: int) -> None:
        for part in tokens.split(batch):
            lstm.network(part).softmax(1).max(1)

    baseline = min(best_of_three(partial(eager, batch)) for batch in (64, 128, 512))
    distinct = flows.num_rows * 3 // 4
    repeating = flows.take(np.arange(flows.num_rows) % distinct)
    cases = [
        ("Score, LS-LSTM", Scorer(lstm, skip_repeats=False), flows),
        ("Score, LS-LSTM, a quarter repeats", Scorer(lstm), repeating),
        ("Score, default network", Scorer(default), flows),
    ]
    count = flows.num_rows
    return [
        (
            name,
            "eager LS-LSTM, best batch",
            count / baseline,
            count / best_of_three(partial(scorer.score, rows)),
        )
        for name, scorer, rows in cases
    ]


def fine_tuning(count: int) -> list[Line]:
    """The default's whole evolution, with its gate, beside the paper's training alone."""
    updated = a_day(DAYS[1], count, updated=APPS[:12])
    flows = pa.concat_tables([a_day(DAYS[0], LABELLED_FLOWS), updated, a_day(DAYS[2], 64)])
    replay = Replay(flows, Calendar.of(flows, test_from=DAYS[2]), Settings())
    frozen, rows = replay.first_model(), []
    ours = cpu_seconds(lambda: rows.extend(replay.run("default", frozen)))
    assert rows[0]["macro_f1"] > 0.95

    kept = int(count * PAPERS_SILVER_SHARE * (1 - PAPER_RECIPE.unused_share))
    samples = SampleSet.of(labelled_samples(labelled(updated.slice(0, kept))), PAPER_RECIPE, 0)
    plan = replace(samples.plan, epochs=PAPERS_EPOCHS_TIMED)
    some = cpu_seconds(
        lambda: fit(Model.untrained("ls-lstm", APPS), samples.rows, plan, TrainSettings())
    )
    papers = some * PAPER_RECIPE.epochs / PAPERS_EPOCHS_TIMED
    return [
        (
            "One night's fine-tuning",
            "the paper's recipe, from 1 of its 50 epochs",
            count / papers,
            count / ours,
        )
    ]


def ranks(folder: Path) -> list[Line]:
    """The default schedule takes batches of 2,048 for 40,000 samples, and 8,192 from 125,000."""

    def seconds(batch: int, epochs: int, **settings: object) -> float:
        where, flows = Path(tempfile.mkdtemp(dir=folder)), _STEPS_OF_AN_EPOCH * batch
        job = make_job(where, flows=flows, epochs=epochs, batch=batch, **settings)
        return cost(partial(launch, job)).seconds

    def rates(network: str, batch: int, launcher: str, epochs: int) -> np.ndarray:
        timed = partial(seconds, batch, network=network, launcher=launcher)
        turns = [
            [[timed(run, workers=workers) for workers in (1, 2)] for run in (1, epochs)]
            for _ in range(RANK_ROUNDS)
        ]
        start_up, whole = np.min(turns, axis=0)
        return _STEPS_OF_AN_EPOCH * batch * (epochs - 1) / (whole - start_up)

    cases = [
        ("ls-lstm", 2048, "horovod", 12),
        ("burstnet", 2048, "horovod", 80),
        ("burstnet", 8192, "horovod", 40),
        ("burstnet", 8192, "torch", 40),
    ]
    return [
        ("Train {}, batch {}, 2 {} ranks".format(*case), "1 rank", *rates(*case)) for case in cases
    ]


def main() -> None:
    count = chosen_size(__doc__, SIZES)
    torch.set_num_threads(1)

    with tempfile.TemporaryDirectory() as folder:
        lines = scoring(a_day(DAYS[0], SPARK_BATCH)) + fine_tuning(count) + ranks(Path(folder))
    table = Table("Work", "Baseline", "Baseline flows/s", "flowdrift flows/s", "Ratio")
    for work, baseline, theirs, ours in lines:
        table.add_row(work, baseline, f"{theirs:,.0f}", f"{ours:,.0f}", f"{ours / theirs:.2f}x")
    Console(width=140).print(table)


if __name__ == "__main__":
    main()
