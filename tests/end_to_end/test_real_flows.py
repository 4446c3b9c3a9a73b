"""The commands themselves on real flows: trained on June, evolved on July without its labels."""

import shutil
from datetime import date

import pandas as pd
import pytest
from sklearn.metrics import f1_score

from flowdrift.tables.classification import PREDICTIONS
from flowdrift.warehouse.store import Warehouse
from tests.conftest import ROOT


@pytest.mark.slow
def test_evolution_wins_back_accuracy_that_the_papers_recipe_does_not(spark, shared, cli, capfd):
    flows = pd.read_parquet(shared / "flows/android_apps.parquet")
    flows["flow_id"] = flows.index.astype(str)
    day, truth = flows.start_time.dt.date, flows.set_index("flow_id").label
    flows[day <= date(2020, 6, 21)].to_parquet("june.parquet")
    flows[day >= date(2020, 7, 5)].drop(columns="label").to_parquet("july.parquet")

    def run(way, *arguments):
        result = cli(*arguments, "--warehouse", way)
        assert result.status == 0, result.err
        return result.out

    run("frozen", "import", "june.parquet", "july.parquet")
    run("frozen", "train")
    run("frozen", "infer", "--from", "2020-07-05", "--to", "2020-07-06")
    told = [run("frozen", "drift-window")]
    for way, flags in (
        ("paper", ["--config", ROOT / "conf/paper.toml", "--force"]),
        ("default", []),
    ):
        shutil.copytree("frozen", way)
        told.append(run(way, "evolve", *flags))

    scores = {}
    for way in ("frozen", "paper", "default"):
        run(way, "infer", "--from", "2020-07-07")
        answers = Warehouse.open(way).read(PREDICTIONS, days=[date(2020, 7, 7), date(2020, 7, 8)])
        answers = answers.select(["flow_id", "best_label"]).to_pandas()
        scores[way] = f1_score(truth[answers.flow_id], answers.best_label, average="macro")
    with capfd.disabled():
        print(*told, f"Macro-F1 on 7-8 July: {scores}", sep="\n")
    assert scores["default"] > max(scores["frozen"], scores["paper"]) + 0.03
