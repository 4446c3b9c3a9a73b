"""The hard cases of docs/evolution-results.md, through the backtest's replay.

python -m benchmarks.evolution_targets android_apps.parquet [--cases crowded,shuffled] [--seeds 0,1]
python -m benchmarks.evolution_targets flows.parquet --rules rules.csv --truth truth.parquet
"""

import argparse
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from flowdrift.backtest.flows import Calendar, Step, on_days, with_holdout
from flowdrift.backtest.replay import Replay
from flowdrift.model.model import Calibration, Model
from flowdrift.model.scorer import Scorer
from flowdrift.policy.learning.silver import SAMPLE_SCHEMA
from flowdrift.settings import Settings
from flowdrift.settings.learning import TrainSettings
from flowdrift.stages.tools.backtest import read_labelled
from flowdrift.training.samples import SampleSet

TRAIN_TO, ADAPT_FROM, TEST_FROM = date(2020, 6, 21), date(2020, 7, 5), date(2020, 7, 7)
SHOWN = [
    "case", "seed", "way", "day", "verdict", "macro_f1", "after_rejection", "in_context",
    "precision", "stated_precision", "answer_recall", "stated_recall", "bytes_error",
    "bytes_covered", "bytes_width", "flows_covered", "flows_width", "clients_error",
    "clients_covered", "clients_width", "false_rejects", "unknown_caught", "caught_at_5%",
    "unknown_in_silver", "silver_share", "silver_precision",
]  # fmt: skip


def with_later_clients(replay: Replay, change) -> Replay:
    """`change` alters a frame of the day, start_time and client of the flows after training."""
    is_later = pc.field("day") > TRAIN_TO
    early, later = (
        replay.flows.filter(side).drop_columns("held_out") for side in (~is_later, is_later)
    )
    changed = change(later.select(["day", "start_time", "client"]).to_pandas())
    for name in ("start_time", "client"):
        values = pa.array(changed[name], later[name].type)
        later = later.set_column(later.column_names.index(name), name, values)
    return replace(replay, flows=with_holdout(pa.concat_tables([early, later])))


def plain(replay: Replay, frozen: Model, random: np.random.Generator) -> list[dict]:
    return replay.run("frozen", frozen) + replay.run("default", frozen)


def crowded(replay: Replay, frozen: Model, random: np.random.Generator) -> list[dict]:
    """Ten clients behind each address, all active at the same moment."""

    def change(flows: pd.DataFrame) -> pd.DataFrame:
        clients = flows[["day", "client"]].drop_duplicates().sample(frac=1, random_state=random)
        address = (
            clients["day"].astype(str) + "/" + (clients.groupby("day").cumcount() // 10).astype(str)
        )
        flows = flows.merge(clients.assign(address=address), how="left", on=["day", "client"])
        own, shared = (
            flows.groupby(["day", key])["start_time"].transform("min")
            for key in ("client", "address")
        )
        return flows.assign(client=flows["address"], start_time=flows["start_time"] - own + shared)

    return plain(with_later_clients(replay, change), frozen, random)


def shuffled(replay: Replay, frozen: Model, random: np.random.Generator) -> list[dict]:
    """Each flow takes the client and the time of another, so its neighbours mean nothing."""

    def change(flows: pd.DataFrame) -> pd.DataFrame:
        return flows.groupby("day").sample(frac=1, random_state=random)

    return plain(with_later_clients(replay, change), frozen, random)


def no_client(replay: Replay, frozen: Model, random: np.random.Generator) -> list[dict]:
    replay = with_later_clients(replay, lambda flows: flows.assign(client=None))
    return plain(replay, frozen, random) + replay.run("budget", frozen)


def nightly(replay: Replay, frozen: Model, random: np.random.Generator) -> list[dict]:
    return plain(replace(replay, calendar=Calendar.of(replay.flows, TRAIN_TO)), frozen, random)


def withheld(replay: Replay, frozen: Model, random: np.random.Generator) -> list[dict]:
    """A sixth of the apps are absent from training. Tested on late June, then on the test days."""
    absent = random.choice(frozen.classes, len(frozen.classes) // 6, replace=False).tolist()
    flows = replay.flows.filter((pc.field("day") > TRAIN_TO) | ~pc.field("truth").isin(absent))
    june = Step((), tuple(date(2020, 6, day) for day in (22, 23, 24)))
    calendar = Calendar(replay.calendar.train, (june, *replay.calendar.steps))
    fitted = []

    class Recording(Replay):
        def fit(self, start: Model, samples: SampleSet) -> Model:
            fitted.append(super().fit(start, samples))
            return fitted[-1]

    def caught_at_five_percent(model: Model, step: Step) -> float:
        tested = on_days(flows, step.test)
        is_absent = np.isin(tested["truth"].to_numpy(), absent)
        scorer = Scorer(replace(model, calibration=Calibration(reject_below=0)))
        strangeness = scorer.score(tested)["unknown_probability"].to_numpy()
        return np.mean(strangeness[is_absent] > np.quantile(strangeness[~is_absent], 0.95))

    replay = Recording(flows, calendar, replay.settings)
    model = replay.first_model()
    rows = replay.run("frozen", model) + replay.run("default", model)[1:]
    july = calendar.steps[1]
    served = [
        (model, june),
        (model, july),
        (model if rows[2]["verdict"] == "refused" else fitted[-1], july),
    ]
    return [
        row | {"caught_at_5%": caught_at_five_percent(*each)}
        for row, each in zip(rows, served, strict=True)
    ]


def poisoned(replay: Replay, frozen: Model, random: np.random.Generator) -> list[dict]:
    """30% of the silver samples get a wrong label for certain, always the same for one class."""

    class Poisoned(Replay):
        def fit(self, start: Model, samples: SampleSet) -> Model:
            wrong = dict(zip(start.classes, np.roll(start.classes, 1).tolist(), strict=True))
            rows = samples.rows.to_pylist()
            for row in rows:
                if row["reason"] == "client" and random.random() < 0.3:
                    row.update(classes=[wrong[row["label"]]], weights=[1.0], other_weight=0.0)
            spoilt = pa.Table.from_pylist(rows, SAMPLE_SCHEMA)
            return super().fit(start, SampleSet.of(spoilt, self.settings.evolve, samples.plan.seed))

    return Poisoned(replay.flows, replay.calendar, replay.settings).run("default", frozen)


CASES = {
    case.__name__: case
    for case in (plain, shuffled, no_client, crowded, withheld, poisoned, nightly)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--rules")
    parser.add_argument("--truth")
    given = parser.parse_args()

    flows, _ = read_labelled(Settings(), given.file, given.rules, given.truth)
    calendar = Calendar.of(flows, TRAIN_TO, ADAPT_FROM, TEST_FROM)
    rows = []
    for seed in map(int, given.seeds.split(",")):
        replay = Replay(flows, calendar, Settings(train=TrainSettings(seed=seed)))
        frozen = replay.first_model()
        for case in given.cases.split(","):
            new = [
                row | {"case": case}
                for row in CASES[case](replay, frozen, np.random.default_rng(seed))
            ]
            shown = pd.DataFrame(new, columns=SHOWN).dropna(axis=1, how="all")
            print(shown.round(4).to_csv(index=False), flush=True)
            rows += new
    table = pd.DataFrame(rows, columns=SHOWN).astype(dict.fromkeys(SHOWN[5:], float))
    print("\nMeans over the seeds")
    means = table.groupby(["case", "way", "day"], sort=False)[SHOWN[5:]].mean()
    print(means.dropna(axis=1, how="all").round(4).to_string())


if __name__ == "__main__":
    main()
