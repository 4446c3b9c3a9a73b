import json
from dataclasses import replace
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from flowdrift.backtest.flows import Calendar, with_holdout
from flowdrift.backtest.replay import Replay
from flowdrift.model.scorer import Scorer
from flowdrift.settings import Settings
from flowdrift.training import evolution
from tests.training.made_up_flows import DAYS, RULED, labelled, open_day, with_column

QUICK = {"min_steps": 100, "epochs": 4}
FLOWS = pa.concat_tables(open_day(day, clients=120) for day in DAYS[:3])
REPLAY = Replay(
    FLOWS,
    Calendar.of(FLOWS, test_from=DAYS[2]),
    Settings.model_validate({"train": QUICK, "evolve": QUICK | {"rounds": 1}}),
)


@pytest.fixture(scope="module")
def first():
    return REPLAY.first_model()


def test_the_first_model_learns_the_servers_with_no_rule_and_the_background(first):
    train = REPLAY.settings.train.model_copy(update={"learn_background": False})
    closed = replace(REPLAY, settings=REPLAY.settings.model_copy(update={"train": train}))

    ours, theirs = (REPLAY.test(model, DAYS[2:3]) for model in (first, closed.first_model()))

    assert ours["macro_f1"] > 0.97 > 0.7 > theirs["macro_f1"]
    assert ours["stated_precision"] == pytest.approx(ours["precision"], abs=0.05)
    assert (ours["bytes_covered"], ours["clients_error"]) == (1, 0)
    assert ours["bytes_width"] < 1 / 3


def test_the_gate_refuses_a_candidate_that_takes_background_for_an_app(first):
    class Greedy(Replay):
        def fit(self, start, samples):
            rows = samples.rows.to_pylist()
            for row in rows:
                if row["label"] == "unknown" and row["sizes"][0] > 0:
                    row.update(classes=["chat"], weights=[1.0], other_weight=0.0)
            spoilt = pa.Table.from_pylist(rows, samples.rows.schema)
            return super().fit(start, replace(samples, rows=spoilt))

    (honest,) = REPLAY.run("default", first)
    (greedy,) = Greedy(FLOWS, REPLAY.calendar, REPLAY.settings).run("default", first)

    assert honest["verdict"] != "refused"
    assert "says nothing of the flows that need the model" in honest["reason"]
    assert greedy["reason"].startswith("It takes background for an app.")
    assert greedy["verdict"] == "refused"


@pytest.mark.parametrize("oddity", ["hidden", "alone"])
def test_an_app_that_hides_its_names_or_comes_alone_is_not_worn_away(first, oddity):
    later = (open_day(day, clients=120, **{oddity: ["mail"]}) for day in DAYS[1:3])
    flows = pa.concat_tables([open_day(DAYS[0], clients=120), *later])

    (row,) = replace(REPLAY, flows=flows).run("default", first)

    assert row["verdict"] != "refused"
    assert row["recall"]["mail"] > 0.97


def test_an_app_that_changes_all_its_flows_and_hides_its_names_is_not_learned_as_unknown(
    first, monkeypatch
):
    later = [open_day(day, clients=120, updated=["mail"], hidden=["mail"]) for day in DAYS[1:3]]
    flows = pa.concat_tables([open_day(DAYS[0], clients=120), *later])
    candidates, evolve = [], evolution.evolve
    monkeypatch.setattr(evolution, "evolve", lambda *given: candidates.append(evolve(*given)))

    replace(REPLAY, flows=flows).run("default", first)

    samples = candidates[0].samples.rows.to_pandas()
    unknown = samples[samples.label == "unknown"]
    assert set(unknown.day) == {DAYS[0]}


def test_a_day_whose_clients_mean_nothing_gives_no_sample_beside_a_sound_day(first, monkeypatch):
    later = open_day(DAYS[1], clients=120).drop_columns("held_out")
    order = Random(0).sample(range(len(later)), len(later))
    for name in ("client", "start_time"):
        later = later.set_column(later.column_names.index(name), name, later[name].take(order))
    sound = FLOWS.filter(pc.field("day") != DAYS[1])
    flows = pa.concat_tables([sound, with_holdout(later).select(sound.column_names)])
    candidates, evolve = [], evolution.evolve
    monkeypatch.setattr(evolution, "evolve", lambda *given: candidates.append(evolve(*given)))

    replace(REPLAY, flows=flows).run("default", first)

    samples = candidates[0].samples.rows.to_pandas()
    assert set(samples[samples.reason != "rule"].day) == {DAYS[0]}


def test_a_model_with_no_held_out_labels_still_says_unknown_and_says_that_it_is_cautious():
    flows = open_day(DAYS[0], clients=30)
    flows = with_column(flows, "client", [None] * len(flows))
    replay = replace(REPLAY, flows=with_column(flows, "held_out", [False] * len(flows)))
    material = replay._material(replay._first_labels(), 1000)

    candidate = evolution.train(material, None, REPLAY.settings, replay.fit)

    background = flows.filter(pc.field("truth") == "unknown")
    assert Scorer(candidate.model).score(background)["label"].to_pylist().count("unknown") > 400
    assert "too few to calibrate on" in candidate.decision.reason


@pytest.mark.parametrize("has_truth", [True, False])
def test_the_command_replays_rules(cli, has_truth):
    kept = ["flow_id", "start_time", "client", "sizes", "server_name", "bytes"]
    pq.write_table(FLOWS.select(kept), "f.parquet")
    truth = FLOWS.select(["flow_id", "truth"]).rename_columns({"truth": "label"})
    pyarrow.csv.write_csv(truth, "truth.csv")
    rules = "".join(f"s{number}.{app}.example,{app}\n" for app in RULED for number in (0, 1))
    Path("rules.csv").write_text(f"name,label\n{rules}")
    Path("quick.toml").write_text("[train]\nmin_steps = 100\nepochs = 4\n")
    flags = ["--config", "quick.toml", "--seeds", 1, "--ways", "frozen", "--no-detectors"]

    result = cli(
        "backtest",
        "f.parquet",
        "--rules",
        "rules.csv",
        *flags,
        *["--truth", "truth.csv"] * has_truth,
    )

    assert result.status == 0, result.err
    saved = json.loads(Path("backtest/backtest.json").read_text())
    (answers,) = saved["answers"]
    assert answers["answer_recall"] > 0.8
    assert ("precision" in answers, bool(saved["totals"])) == (has_truth, has_truth)
    assert ("They tell recall, not precision" in result.out) != has_truth


def test_a_few_labels_make_a_class_of_a_background_app(first):
    def is_game(flows):
        return pc.match_substring(flows["server_name"], ".game.").fill_null(False)

    class FewLabels(Replay):
        def _given_labels(self, way, model, flows, labels):
            games = flows.filter(is_game(flows)).filter(~pc.field("held_out"))[:40]
            return labelled(with_column(games, "truth", ["game"] * 40), "analyst")

    flows = with_column(FLOWS, "truth", pc.if_else(is_game(FLOWS), "game", FLOWS["truth"]))

    (row,) = FewLabels(flows, REPLAY.calendar, Settings(evolve=QUICK)).run("default", first)

    # A third of its flows hide their name, and stand as background in this truth.
    assert (row["recall"]["game"] > 0.9, row["unknown_caught"] > 0.85) == (True, True), row
