import json
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from flowdrift.backtest.flows import Calendar, Step
from flowdrift.backtest.replay import Replay
from flowdrift.settings import Settings
from flowdrift.settings.learning import PAPER_RECIPE
from flowdrift.settings.loading import load_settings
from tests.training.made_up_flows import DAYS, day_of_flows, four_days, labelled, with_column

FLOWS = four_days()
QUICK = {"min_steps": 150}
REPLAY = Replay(
    FLOWS,
    Calendar.of(FLOWS, test_from=DAYS[2]),
    Settings.model_validate({"train": QUICK, "evolve": QUICK}),
    budget=40,
)


@pytest.fixture(scope="module")
def frozen():
    return REPLAY.first_model()


def test_every_night_is_tested_before_it_is_learned_from():
    assert Calendar.of(FLOWS) == Calendar(
        (DAYS[0],),
        (Step((), (DAYS[1],)), Step((DAYS[1],), (DAYS[2],)), Step((DAYS[2],), (DAYS[3],))),
    )


def test_the_default_repairs_the_update_and_reads_no_later_label_or_flow(frozen):
    (before,), (after,) = REPLAY.run("frozen", frozen), REPLAY.run("default", frozen)

    assert before["macro_f1"] < 0.9
    assert after["macro_f1"] > 0.98
    assert after["silver_precision"] > 0.98

    hidden = with_column(
        FLOWS, "truth", pc.if_else(pc.equal(FLOWS["day"], DAYS[1]), "?", FLOWS["truth"])
    )
    (blind,) = replace(REPLAY, flows=hidden).run("default", frozen)
    (shorter,) = replace(REPLAY, flows=FLOWS.filter(pc.field("day") < DAYS[3])).run(
        "default", frozen
    )
    assert blind["recall"] == after["recall"]
    assert (shorter["reason"], shorter["silver_share"]) == (after["reason"], after["silver_share"])


def test_with_no_clients_nothing_is_trained_until_the_queue_is_answered(frozen):
    replay = replace(REPLAY, flows=with_column(FLOWS, "client", [None] * FLOWS.num_rows))

    (before,), (alone,), (helped,) = (
        replay.run(way, frozen) for way in ("frozen", "default", "budget")
    )

    assert (alone["verdict"], alone["macro_f1"]) == ("no evidence", before["macro_f1"])
    assert helped["macro_f1"] > before["macro_f1"] + 0.05


def test_the_gate_refuses_a_candidate_that_learned_wrong_labels(frozen):
    class Poisoned(Replay):
        def fit(self, start, samples):
            rows = samples.rows.to_pylist()
            for row in rows:
                if row["label"] == "mail":
                    row.update(classes=["shop"], weights=[1.0], other_weight=0.0)
            return super().fit(
                start, replace(samples, rows=pa.Table.from_pylist(rows, samples.rows.schema))
            )

    (row,) = Poisoned(FLOWS, REPLAY.calendar, REPLAY.settings).run("default", frozen)

    assert row["verdict"] == "refused"
    assert row["recall"] == REPLAY.run("frozen", frozen)[0]["recall"]


def test_an_unknown_app_is_rejected_and_stays_out_of_the_silver(frozen):
    games = [day_of_flows(day, apps=("game",), clients=25) for day in DAYS[1:]]

    (row,) = replace(REPLAY, flows=pa.concat_tables([FLOWS, *games])).run("default", frozen)

    assert row["unknown_caught"] > 0.8
    assert row["unknown_in_silver"] < 0.05
    assert row["recall"]["maps"] > 0.95


def test_a_few_labels_make_a_class_of_an_app_that_the_model_had_learned_to_reject(frozen):
    class FewLabels(Replay):
        def _given_labels(self, way, model, flows, labels):
            games = flows.filter((pc.field("truth") == "game") & ~pc.field("held_out"))
            return labelled(games.filter(pc.field("day") == DAYS[2]).slice(0, 16))

    games = [day_of_flows(day, apps=("game",), clients=100) for day in DAYS[1:]]
    flows = pa.concat_tables([FLOWS, *games])

    _, rejecting, taught = FewLabels(flows, Calendar.of(flows), REPLAY.settings).run(
        "default", frozen
    )

    assert rejecting["unknown_caught"] > 0.95
    assert taught["recall"]["game"] > 0.95
    assert taught["after_rejection"] > 0.9


def test_the_command_writes_tables_json_and_a_chart(cli, tmp_path):
    pq.write_table(
        FLOWS.select(["start_time", "client", "sizes", "truth"]).rename_columns({"truth": "label"}),
        "f.parquet",
    )
    schedule = "epochs = 6\nmin_steps = 0\nbatch = 128\n"
    Path("quick.toml").write_text(f"[train]\n{schedule}[evolve]\nrounds = 1\n{schedule}")

    result = cli(
        "backtest",
        "f.parquet",
        "--config",
        "quick.toml",
        "--seeds",
        1,
        "--min-f1",
        0.95,
        "--budget",
        40,
    )

    assert result.status == 0, result.err
    saved = json.loads(Path("backtest/backtest.json").read_text())
    ways = {row["way"]: row for row in saved["ways"]}
    assert list(ways) == ["frozen", "paper", "default", "budget", "ceiling"]
    assert ways["frozen"]["days_until_below"] == 1
    assert ways["ceiling"]["macro_f1"] > ways["frozen"]["macro_f1"]
    assert saved["recall_by_class"][0]["label"] in ("chat", "maps")
    assert "drift_detectors" in saved
    assert Path("backtest/backtest.png").read_bytes().startswith(b"\x89PNG")
    assert not (tmp_path / "warehouse").exists()


@pytest.mark.parametrize(
    ("columns", "flags", "status", "problem"),
    [
        ({}, [], 1, "no labelled flow"),
        ({"truth": "label"}, ["--test-from", "2026-01-01"], 2, "2025-03-01 to 2025-03-04"),
        ({"truth": "label"}, ["--ways", "frozn"], 2, "--ways takes"),
    ],
)
def test_a_backtest_that_cannot_run_says_why(cli, columns, flags, status, problem):
    pq.write_table(
        FLOWS.select(["start_time", "sizes", "truth"]).rename_columns(columns), "f.parquet"
    )

    result = cli("backtest", "f.parquet", *flags)

    assert result.status == status
    assert problem in result.err


def test_the_papers_settings_file_is_the_backtests_recipe():
    paper = load_settings(Path(__file__).parents[2] / "conf" / "paper.toml")

    assert paper.evolve.model_dump() == PAPER_RECIPE.model_dump()
    assert (paper.train.network, paper.gate.enabled) == ("ls-lstm", False)
