from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from flowdrift.policy.learning import queue
from flowdrift.policy.learning.draw import VISIT_FLOWS, draw_labelled, draw_visits, last_steps
from flowdrift.policy.learning.material import LABELLED_SCHEMA, divide, in_order
from flowdrift.transforms.draw import least_sure, ranked_labels, ranked_visits, up_to_steps
from tests.training.made_up_flows import DAYS, day_of_flows, labelled, with_column

LOPSIDED = ("big",) * 19 + ("rare",)


def scored(day, **options):
    flows = day_of_flows(day, apps=LOPSIDED, **options).filter(~pc.field("held_out"))
    return flows.append_column("likely", flows["truth"])


def test_a_capped_draw_keeps_the_rare_class_and_the_analysts_labels():
    flows = labelled(day_of_flows(DAYS[0], apps=LOPSIDED))
    flows = with_column(flows, "source", ["analyst"] * 8 + ["rule"] * 792)

    drawn = draw_labelled(flows, 120)

    assert Counter(drawn["label"].to_pylist()) == {"big": 80, "rare": 40}
    assert drawn["source"].to_pylist().count("analyst") == 8


def test_visits_are_drawn_whole_and_from_the_newest_day_first():
    old, new = scored(DAYS[0]), scored(DAYS[1])

    drawn = draw_visits(pa.concat_tables([old, new]), new.num_rows + 200)

    assert drawn.filter(pc.field("day") == DAYS[1]) == new
    from_old = drawn.filter(pc.field("day") == DAYS[0])
    assert 150 < from_old.num_rows <= 200
    assert set(Counter(from_old["client"].to_pylist()).values()) == {8}
    assert from_old["truth"].to_pylist().count("rare") == old["truth"].to_pylist().count("rare")


def test_spark_draws_the_same_flows_and_thins_a_crowded_address(spark):
    crowd = scored(DAYS[1], clients=500)
    crowd = with_column(crowd, "client", ["nat"] * crowd.num_rows)
    crowd = with_column(crowd, "start_time", [0] * crowd.num_rows)
    flows = pa.concat_tables([scored(DAYS[0]), crowd])

    ranked = ranked_visits(spark.createDataFrame(flows.drop_columns(["server_ip", "server_name"])))
    steps = last_steps(map(tuple, ranked.groupBy("day", "step").count().collect()), 2300)
    drawn = up_to_steps(ranked, "day", steps).toArrow()

    assert sorted(drawn["flow_id"].to_pylist()) == sorted(
        draw_visits(flows, 2300)["flow_id"].to_pylist()
    )
    by_day = Counter(drawn["day"].to_pylist())
    assert by_day[DAYS[1]] == pytest.approx(VISIT_FLOWS, rel=0.05)
    assert 0 < by_day[DAYS[0]] < 400


@pytest.mark.parametrize("phone_is_held_out", [False, True])
def test_labels_from_a_single_phone_serve_both_to_train_and_to_test(phone_is_held_out):
    flows = in_order(labelled(day_of_flows(DAYS[0])), LABELLED_SCHEMA)
    sides = (flows[:0], flows) if phone_is_held_out else (flows, flows[:0])

    training, testing = divide(*sides, fewest=10)

    assert testing.num_rows == pytest.approx(80, abs=25)
    assert pa.concat_tables([training, testing]).sort_by("flow_id") == flows


def test_sparks_draw_of_labels_is_the_one_in_memory_but_for_its_last_step(spark):
    flows = labelled(day_of_flows(DAYS[0], apps=LOPSIDED, clients=400))
    flows = with_column(flows, "source", ["analyst"] * 8 + ["rule"] * (len(flows) - 8))
    labels = spark.createDataFrame(flows.select(["flow_id", "label", "source"]))

    ranked = ranked_labels(labels.selectExpr("*", "'old' AS pool"))
    steps = last_steps(map(tuple, ranked.groupBy("pool", "step").count().collect()), 600)
    drawn = set(up_to_steps(ranked, "pool", steps).toArrow()["flow_id"].to_pylist())

    assert 580 < len(drawn) <= 600
    assert drawn == set(draw_labelled(flows, len(drawn))["flow_id"].to_pylist())


def test_sparks_pool_for_the_queue_is_the_one_in_memory(spark):
    flows = day_of_flows(DAYS[0]).select(["flow_id", "day", "client", "held_out"])
    top = np.random.default_rng(0).integers(50, 100, len(flows)) / 100
    runner_up = pa.array([[(1 - p) * 0.9] for p in top], pa.list_(pa.float32()))
    flows = flows.append_column("confidence", pa.array(top))
    flows = flows.append_column("next_probabilities", runner_up)

    pool = least_sure(spark.createDataFrame(flows), spark.createDataFrame(flows[:200]), 50)

    expected = queue.least_sure(flows[200:].filter(~pc.field("held_out")), 50)
    assert pool.toArrow()["flow_id"].to_pylist() == expected["flow_id"].to_pylist()
