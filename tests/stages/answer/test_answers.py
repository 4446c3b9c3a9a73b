# ruff: noqa: F811 (the imported fixture is named again as an argument)
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from flowdrift.api import Classifier
from flowdrift.reporting.accuracy import sentence
from flowdrift.stages.answer import work
from flowdrift.stages.answer.routes import Routes
from flowdrift.warehouse.store import Warehouse
from tests.stages.open_warehouse import SECOND, operator  # noqa: F401
from tests.training.made_up_flows import DAYS, RULED

ON_DAY = f"WHERE day = '{DAYS[1]}'"
TRUTH = SECOND.to_pandas().set_index("flow_id")


def apps(operator):
    rows = pd.DataFrame(operator("sql", f"FROM flow_apps {ON_DAY}"))
    return rows.set_index("flow_id").loc[TRUTH.index]


def test_the_views_and_the_api_give_the_right_apps_and_totals_within_their_intervals(operator):
    flows = apps(operator)
    totals = pd.DataFrame(operator("sql", f"FROM traffic_by_app {ON_DAY}")).set_index("app")

    assert (flows.app == TRUTH.truth).mean() > 0.99
    assert (flows.app_source == "rule").tolist() == TRUTH.rule_label.notna().tolist()
    assert flows.app_confidence.isna().tolist() == TRUTH.rule_label.notna().tolist()
    true = TRUTH.groupby("truth").agg(
        flows=("day", "size"), bytes=("bytes", "sum"), clients=("client", "nunique")
    )
    for name, values in true.items():
        low, high = (totals.loc[true.index, f"{name}_{end}"] for end in ("low", "high"))
        assert values.between(low, high).all()
        assert totals[name].between(totals[f"{name}_low"], totals[f"{name}_high"]).all()
        assert ((high - low) / values)[list(RULED)].between(0.001, 1 / 3).all()
    assert Classifier.open().score(SECOND)["app"].to_pylist() == flows.app.tolist()
    told = sentence(Warehouse.open("warehouse"))
    assert f"answered {TRUTH.rule_label.isna().mean():.0%} of the flows" in told
    assert "going by the labels of nearby flows" in told


def test_a_day_that_is_shuffled_over_tasks_gets_the_answers_of_one_task(operator, monkeypatch):
    in_one, counts = apps(operator), f"SELECT sum(flows), sum(bytes) FROM answer_counts {ON_DAY}"
    totals = operator("sql", counts)
    monkeypatch.setattr(work, "TASK_FLOWS", len(SECOND) // 3)

    operator("infer", "--day", DAYS[1])

    assert len(Warehouse.open("warehouse").files_of_days(work.ANSWERS, DAYS[1:2])) == 3
    assert (apps(operator).app == in_one.app).mean() > 0.995
    assert operator("sql", counts) == totals


def test_a_clients_flows_at_the_edge_of_an_hour_keep_their_neighbours_and_have_one_owner():
    seconds = np.arange(0, 6 * 3600, 7)
    flows = pa.table(
        {
            "flow_id": seconds.astype(str),
            "sensor": ["large"] * len(seconds),
            "key": seconds.astype(np.uint64),
            "client": np.full(len(seconds), 7, np.uint64),
            "start_time": pa.array(seconds * 10**6, pa.timestamp("us")),
        }
    )
    routes = Routes.of({"large": 7000, "small": 10, "tiny": 5}, task_flows=1000)

    parts = pd.concat(rows.to_pandas().assign(task=task) for task, rows in routes.by_client(flows))

    assert (routes.tasks, routes.first_task.tolist()) == (8, [0, 7, 7])
    own = parts[~parts.is_copy]
    assert Counter(own.flow_id) == Counter(seconds.astype(str).tolist())
    assert own.task.nunique() > 2
    for task, rows in parts.groupby("task"):
        held, owned = (set(each.flow_id.astype(int)) for each in (rows, own[own.task == task]))
        assert len(held) == len(rows)
        assert {s + step for s in owned for step in (-35, 35)} & set(seconds) <= held


def test_a_fair_sample_corrects_the_stated_precision_and_the_totals(operator):
    before = operator("sql", f"FROM traffic_by_app {ON_DAY} AND app = 'chat'")[0]
    operator("label", "--queue", 400, "--fair", "--day", DAYS[1])
    sheet = pd.read_csv("queue.csv")
    assert "best_label" not in sheet
    # The person finds that what the model takes for chat is another app.
    sheet["label"] = TRUTH.truth[sheet.flow_id].replace("chat", "unknown").tolist()
    sheet.to_csv("queue.csv", index=False)

    operator("label", "--file", "queue.csv")
    operator("infer")

    (accuracy,) = operator("sql", f"FROM answer_accuracy {ON_DAY}")
    named = TRUTH.truth[sheet.flow_id][lambda truth: truth != "unknown"]
    assert accuracy["basis"] == "sample"
    assert accuracy["precision"] == pytest.approx((named != "chat").mean(), abs=0.03)
    assert accuracy["precision_low"] < 2 / 3 < accuracy["precision_high"]
    after = operator("sql", f"FROM traffic_by_app {ON_DAY} AND app = 'chat'")[0]
    assert after["flows_low"] < 0.6 * before["flows_low"]


def test_with_nothing_to_check_the_answers_no_accuracy_is_stated_and_intervals_are_wide(operator):
    Path("rules.csv").write_text("name,label\nnowhere.example,chat\n")
    operator("label", "--rules", "rules.csv")
    operator("infer")

    (accuracy,) = operator("sql", f"FROM answer_accuracy {ON_DAY}")
    (chat,) = operator("sql", f"FROM traffic_by_app {ON_DAY} AND app = 'chat'")

    assert (accuracy["basis"], accuracy["precision"], accuracy["flow_share"]) == ("none", None, 1)
    assert (chat["bytes_low"], chat["bytes_high"] >= 2 * chat["bytes"]) == (0, True)


def test_a_condition_on_the_day_opens_no_other_days_flows(operator):
    expected = operator("sql", f"FROM traffic_by_app {ON_DAY} ORDER BY app")
    for table in ("flows", "predictions", "answers", "labels"):
        for file in Path("warehouse", table, f"day={DAYS[0]}").rglob("*.parquet"):
            file.write_bytes(b"unreadable")

    assert operator("sql", f"FROM traffic_by_app {ON_DAY} ORDER BY app") == expected
