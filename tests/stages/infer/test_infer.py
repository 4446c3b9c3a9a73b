# ruff: noqa: F811 (the imported fixture is named again as an argument)
from dataclasses import asdict, replace
from types import SimpleNamespace

import numpy as np
import pyarrow.compute as pc
import pytest
from chispa import assert_df_equality

from flowdrift.backtest.detectors.counts import confidence_counts, evidence_counts
from flowdrift.model.model import Model
from flowdrift.model.scorer import Scorer
from flowdrift.policy.learning.holdout import is_held_out
from flowdrift.stages import drift_window
from flowdrift.stages.context import DayRange
from flowdrift.stages.infer import infer, sums, tasks
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.drift import CONFIDENCE_COUNTS, EVIDENCE_COUNTS, REFERENCE_COUNTS
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import FLOWS
from flowdrift.transforms import scoring
from flowdrift.warehouse import direct
from flowdrift.warehouse.registry import Lineage
from flowdrift.warehouse.store import on_days
from tests.snapshots import differing_tables, snapshot
from tests.stages.judged_warehouse import (
    CALM,
    LEARNED,
    SCENARIO,
    UPDATED,
    add,
    flows_of,
    judged,  # noqa: F401
    labels_of,
)


def in_order(rows, table):
    rows = rows.drop_columns("model_id")
    return rows.sort_by([(name, "ascending") for name in table.key if name != "model_id"])


def promote_another_model(context):
    serving = context.registry.require_serving()
    model = Model.from_bytes(context.registry.weights(serving))
    model = replace(model, calibration=replace(model.calibration, temperature=2.5))
    lineage = {
        name: value for name, value in asdict(serving).items() if name in Lineage.__annotations__
    }
    return context.registry.register(model.to_bytes(), Lineage(**lineage | {"verdict": "verified"}))


def test_predictions_are_the_scorers_answers_for_the_scorable_flows(judged):
    flows = judged.warehouse.read(FLOWS, where=pc.field("unscorable").is_null()).sort_by("flow_id")
    expected = Scorer(Model.from_bytes(judged.registry.weights(judged.registry.serving()))).score(
        flows
    )

    stored = judged.warehouse.read(PREDICTIONS).sort_by("flow_id")

    assert len(flows) < sum(judged.warehouse.rows_by_day(FLOWS).values())
    assert stored["flow_id"] == flows["flow_id"]
    assert stored["best_label"].to_pylist() == expected["best_label"].to_pylist()
    np.testing.assert_allclose(stored["confidence"], expected["confidence"], atol=1e-4)


def test_the_stored_counts_are_those_that_the_backtest_makes_in_memory(judged):
    warehouse, settings = judged.warehouse, judged.settings
    scored = warehouse.read(PREDICTIONS, days=[CALM, UPDATED])
    labels = warehouse.read(LABELS)
    found = pc.index_in(scored["flow_id"], labels["flow_id"].combine_chunks())
    scored = scored.append_column("truth", labels["label"].take(found))
    scored = scored.append_column("source", labels["source"].take(found))

    in_memory = {
        CONFIDENCE_COUNTS: confidence_counts(scored, settings.infer),
        EVIDENCE_COUNTS: evidence_counts(
            scored, settings.drift, settings.infer, judged.registry.serving().knows_background
        ).rows,
    }

    for table, rows in in_memory.items():
        stored = warehouse.read(table, days=[CALM, UPDATED])
        assert in_order(stored, table).to_pylist() == in_order(rows, table).to_pylist()
    witnesses = set(in_memory[EVIDENCE_COUNTS]["witness"].to_pylist())
    assert witnesses == {"confidence", "unknown", "neighbours", "rules"}


def test_many_tasks_and_spark_sql_count_what_one_task_and_the_driver_count(judged, monkeypatch):
    flows = judged.warehouse.read(PREDICTIONS, days=[CALM])
    judged.warehouse.delete(PREDICTIONS, on_days([CALM]))
    for part in range(3):
        judged.warehouse.append(PREDICTIONS, flows.take(np.arange(part, len(flows), 3)))
    in_one = snapshot(judged.settings.warehouse)
    monkeypatch.setattr(sums, "FLOWS_COUNTED_ON_DRIVER", 0)
    monkeypatch.setattr(direct, "_FEWEST_TASK_ROWS", 1)
    monkeypatch.setattr(direct, "_MOST_TASK_ROWS", len(flows) // 4)
    with judged.ledger.attempt("label", SCENARIO.days, [LABELS]):
        for table in (CONFIDENCE_COUNTS, EVIDENCE_COUNTS, REFERENCE_COUNTS):
            judged.warehouse.replace(table, [])

    infer.run(judged, DayRange())

    assert differing_tables(in_one, snapshot(judged.settings.warehouse)) == []


def test_running_again_changes_no_table_and_with_nothing_due_starts_no_spark(judged):
    before = snapshot(judged.settings.warehouse)

    assert infer.run(judged, DayRange()).idle
    assert drift_window.run(judged, DayRange()).idle
    assert "spark" not in vars(judged)
    assert not infer.run(judged, DayRange(CALM, CALM, redo=True)).idle
    assert not drift_window.run(judged, DayRange()).idle

    assert differing_tables(before, snapshot(judged.settings.warehouse)) == []


def test_new_labels_are_counted_without_scoring_and_the_queues_are_left_out(judged):
    flows = [flow for flow in flows_of(CALM) if not flow["unscorable"]]
    add(judged, LABELS, labels_of(flows[:400], "gold"))
    hard = [flow for flow in flows[300:700] if not is_held_out(flow["client"])]
    add(judged, LABELS, labels_of(hard, "analyst", from_queue=True, label="maps"))
    promote_another_model(judged)
    version = judged.warehouse.delta(PREDICTIONS).version()

    assert infer.due_days(judged, DayRange()) == [CALM]
    infer.run(judged, DayRange())
    assert drift_window.due_days(judged, DayRange()) == [CALM, UPDATED]
    outcome = drift_window.run(judged, DayRange(last=CALM))

    assert judged.warehouse.delta(PREDICTIONS).version() == version
    whole = next(row for row in outcome.facts["verdicts"] if row["label"] is None)
    assert (whole["accuracy_basis"], whole["labelled_flows"]) == ("labels", 400)
    assert whole["accuracy"] > 0.9


def test_a_day_scored_by_two_models_keeps_both_counts_but_is_shown_once(judged, cli):
    first, second = judged.registry.serving(), promote_another_model(judged)
    assert infer.due_days(judged, DayRange()) == []

    infer.run(judged, DayRange(CALM, CALM, redo=True))
    drift_window.run(judged, DayRange())

    for table in (CONFIDENCE_COUNTS, REFERENCE_COUNTS):
        models = set(judged.warehouse.read(table)["model_id"].to_pylist())
        assert models == {first.model_id, second.model_id}
    on_day = f"WHERE day = '{CALM}' GROUP BY ALL"
    shown = {"model_id": second.model_id, "flows": judged.warehouse.rows_by_day(PREDICTIONS)[CALM]}
    for view in ("confidence_by_class", "class_health"):
        query = f"SELECT model_id, sum(flows) AS flows FROM {view} {on_day}"
        assert cli("sql", query, "--json").json == [shown]


def test_the_reference_and_the_counts_outlive_the_flows_and_predictions(judged):
    before = snapshot(judged.settings.warehouse)
    with judged.ledger.attempt("maintain", [LEARNED], [FLOWS, PREDICTIONS, LABELS]):
        for table in (FLOWS, PREDICTIONS, LABELS):
            judged.warehouse.delete(table, on_days([LEARNED]))

    assert infer.run(judged, DayRange()).idle
    infer.run(judged, DayRange(UPDATED, UPDATED, redo=True))
    drift_window.run(judged, DayRange(LEARNED, UPDATED, redo=True))

    after = snapshot(judged.settings.warehouse)
    assert differing_tables(before, after) == ["flows", "labels", "predictions"]


def test_a_tap_that_loses_one_direction_is_a_fault_and_a_day_with_nothing_to_score_is_no_error(
    judged,
):
    one_way = [
        flow | {"sizes": [size for size in flow["sizes"] if size > 0]}
        for flow in flows_of(CALM, sensor="south")
    ]
    silent = UPDATED.replace(day=9)
    unscorable = [next(flows_of(CALM)) | {"flow_id": "alone", "day": silent}]
    add(judged, FLOWS, one_way + unscorable)

    infer.run(judged, DayRange())
    last = drift_window.run(judged, DayRange())
    calm = drift_window.run(judged, DayRange(last=CALM))

    assert last.facts["judged"][-1] == silent
    assert {(row["state"], *row["faulty_sensors"]) for row in calm.facts["verdicts"]} == {
        ("stable", "south")
    }
    assert "Capture fault at sensor south (flows with payload one way only" in calm.lines[-1]


@pytest.mark.parametrize("command", ["infer", "drift-window"])
def test_no_model_is_explained(context, cli, command):
    result = cli(command)

    assert (result.status, "flowdrift train" in result.err) == (1, True)


@pytest.mark.parametrize("command", ["infer", "drift-window"])
def test_an_empty_day_is_explained_and_changes_nothing(judged, cli, command):
    before = snapshot("warehouse")

    result = cli(command, "--day", "2025-04-01")

    assert (result.status, "There are no flows on 2025-04-01" in result.err) == (1, True)
    assert snapshot("warehouse") == before


def test_labels_that_a_model_learned_from_cannot_measure_it(spark):
    schema = "flow_id string, day date, label string, source string, held_out boolean"
    rows = [
        ("learned", LEARNED, "chat", "gold", False),
        ("held out", LEARNED, "chat", "gold", True),
        ("later", CALM, "chat", "rule", False),
        ("later", CALM, "mail", "gold", False),
    ]
    labels = spark.createDataFrame(rows, schema).selectExpr(
        "*", "false AS from_queue", "'' AS rules_version", "now() AS given_at"
    )

    fair = scoring.fair_labels(labels, last_learned_day=LEARNED)

    expected = [("held out", "chat", "gold"), ("later", "mail", "gold")]
    assert_df_equality(
        fair, spark.createDataFrame(expected, ["flow_id", "truth", "source"]), ignore_row_order=True
    )


def test_a_task_scores_on_the_card_that_spark_gave_it(monkeypatch):
    assert tasks.task_device() == "cpu"
    task = SimpleNamespace(resources=lambda: {"gpu": SimpleNamespace(addresses=["3"])})
    monkeypatch.setattr(tasks.TaskContext, "get", lambda: task)

    assert tasks.task_device() == "cuda:3"
