"""How right the drift verdicts are, on labelled flows: python -m benchmarks.drift_accuracy FILE

The file needs days to train on, then some without drift, which give each class's true recall,
then days with drift. The default dates are those of the Android app flows in docs/drift.md.
With --rules and --truth, only the detectors are scored, among background.
"""

import argparse
import zlib
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.backtest.detectors import scoring
from flowdrift.backtest.detectors.counts import evidence_counts
from flowdrift.backtest.flows import Calendar, with_holdout
from flowdrift.backtest.replay import Replay
from flowdrift.model.scorer import Scorer
from flowdrift.policy.drift.accuracy import estimate_accuracy
from flowdrift.policy.drift.state import DRIFTED, State
from flowdrift.settings import Settings
from flowdrift.stages.tools.backtest import read_labelled

DRIFT, INFER = Settings().drift, Settings().infer
LABELLED_SHARE = 0.02
UNSEEN_ONE_IN = 3


def as_table(flows: pd.DataFrame) -> pa.Table:
    return pa.Table.from_pandas(flows, preserve_index=False)


def with_clients(flows: pa.Table, clients: pa.Array | pa.ChunkedArray) -> pa.Table:
    return with_holdout(flows.drop_columns(["client", "held_out"]).append_column("client", clients))


def scored_by_a_model_of(training: pa.Table, flows: pa.Table, seed: int) -> pd.DataFrame:
    calendar = Calendar(tuple(sorted(pc.unique(training["day"]).to_pylist())), ())
    model = Replay(
        training, calendar, Settings.model_validate({"train": {"seed": seed}})
    ).first_model()
    facts = flows.select(
        ["flow_id", "day", "start_time", "client", "truth", "held_out"]
    ).to_pandas()
    if "rule_label" in flows.column_names:
        is_labelled = flows["rule_label"].to_numpy() == facts.truth
        facts["source"] = np.where(is_labelled, "rule", None)
    return facts.join(Scorer(model).score(flows).to_pandas()).assign(sensor="default")


def windows_without_drift(day: pd.DataFrame, seed: int) -> Iterator[tuple[str, pd.DataFrame]]:
    random = np.random.default_rng(seed)

    def copies(flows: pd.DataFrame, count: int) -> list[pd.DataFrame]:
        return [flows.assign(client=flows.client + f"/{number}") for number in range(count)]

    yield "as they are", day
    tenth = random.permutation(day.client.nunique())[pd.factorize(day.client)[0]] % 10
    yield from (("a tenth of the clients", day[tenth == part]) for part in range(10))
    yield "a tenth of the flows", day.sample(frac=0.1, random_state=seed)
    yield "ten times the flows", pd.concat([day] * 10)
    yield "ten copies of each client", pd.concat(copies(day, 10))
    for app in random.choice(day.truth.unique(), 4, replace=False):
        yield "one app five times", pd.concat([day, *copies(day[day.truth == app], 4)])


def alarms(case: str, reference: pd.DataFrame, window: pd.DataFrame) -> dict:
    """Against the held-out clients alone, which is the thinnest reference that a model has."""
    later = as_table(window.assign(day=reference.day.max() + timedelta(days=30)))
    rows = scoring.replay(
        as_table(reference), later, sorted(reference.truth.unique()), DRIFT, INFER
    )
    whole, *classes = (row["state"] for row in rows)
    return {
        "case": case,
        "days": 1,
        "model_alarms": whole in DRIFTED,
        "class_windows": sum(state is not State.TOO_FEW_FLOWS for state in classes),
        "class_alarms": sum(state in DRIFTED for state in classes),
    }


def false_alarms(learned: pa.Table, seed: int) -> Iterator[dict]:
    """On clients of the training days that are in neither the training set nor the reference."""
    hashes = np.array([zlib.crc32(client.encode()) for client in learned["client"].to_pylist()])
    unseen = (hashes // 1000 % UNSEEN_ONE_IN == 0) & ~learned["held_out"].to_numpy()
    scored = scored_by_a_model_of(learned.filter(~unseen), learned, seed)
    for _, day in scored[unseen].groupby("day"):
        for case, window in windows_without_drift(day, seed):
            yield alarms(case, scored[scored.held_out], window)

    nameless = with_clients(learned, pa.nulls(len(learned), pa.string()))
    scored = scored_by_a_model_of(nameless.filter(~unseen), nameless, seed)
    for _, day in scored[unseen].groupby("day"):
        yield alarms("no client column", scored[scored.held_out & ~unseen], day)


def interval_trials(day: pd.DataFrame, seed: int) -> Iterator[dict]:
    truth = (day.truth == day.best_label).mean()
    for trial in range(15):
        sample = day.sample(frac=LABELLED_SHARE, random_state=1000 * seed + trial)
        found = estimate_accuracy(
            evidence_counts(as_table(sample.assign(source="gold")), DRIFT, INFER)
        )
        yield {"covers": found.low <= truth <= found.high, "width": found.high - found.low}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--train-to", type=date.fromisoformat, default=date(2020, 6, 21))
    parser.add_argument("--drift-from", type=date.fromisoformat, default=date(2020, 7, 1))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rules")
    parser.add_argument("--truth")
    options = parser.parse_args()

    everything, _ = read_labelled(Settings(), options.file, options.rules, options.truth)
    is_open = bool(options.rules)
    results = defaultdict(list)
    for seed in range(options.seeds):
        # Each seed holds out other clients.
        flows = with_clients(
            everything, pc.binary_join_element_wise(everything["client"], str(seed), "#")
        )
        learned = flows.filter(pc.field("day") <= options.train_to)
        results["null"] += [] if is_open else false_alarms(learned, seed)

        scored = scored_by_a_model_of(learned, flows, seed)
        days = sorted(pc.unique(learned["day"]).to_pylist())
        calm = (scored.day > options.train_to) & (scored.day < options.drift_from)
        for case, seen in (("all days", scored), ("calm days left out", scored[~calm])):
            report = scoring.score_detectors(
                as_table(seen),
                days,
                DRIFT,
                INFER,
                baseline=as_table(scored[calm]),
                knows_background=is_open,
            )
            results["detectors"] += [{"case": case} | row for row in report.rows]
        for _, day in scored[scored.day > options.train_to].groupby("day"):
            results["intervals"] += [] if is_open else interval_trials(day, seed)

    found = pd.DataFrame(results["detectors"]).groupby(
        ["case", "detector", "threshold"], sort=False
    )
    means, sums = (
        found[["false_alarms", "mean_delay_days"]].mean(),
        found[["drifted", "missed"]].sum(),
    )
    print(sums.join(means).round(3).to_string(), end="\n\n")
    if is_open:
        return
    null = pd.DataFrame(results["null"]).groupby("case", sort=False).sum()
    print(null.assign(rate=null.class_alarms / null.class_windows).round(4).to_string(), end="\n\n")
    intervals = pd.DataFrame(results["intervals"])
    print(
        f"With {LABELLED_SHARE:.0%} labelled, {intervals.covers.mean():.1%} of {len(intervals)} "
        f"intervals cover the true accuracy; their mean width is {intervals.width.mean():.3f}."
    )


if __name__ == "__main__":
    main()
