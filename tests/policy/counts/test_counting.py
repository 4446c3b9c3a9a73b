import doctest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from flowdrift.backtest.detectors.counts import confidence_counts, evidence_counts
from flowdrift.policy.counts import neighbours
from flowdrift.policy.drift.witnesses import Witness
from flowdrift.settings.drift import DriftSettings, InferSettings
from tests.policy.drift.worlds import APPS, Update, answers, day, with_column


def evidence(flows, **infer):
    return evidence_counts(flows, DriftSettings(), InferSettings(**infer))


@pytest.mark.parametrize("witness", [Witness.CONFIDENCE, Witness.UNKNOWN, Witness.RULES])
def test_the_counts_of_two_days_add_up_to_those_of_their_flows_together(witness):
    flows = pa.concat_tables([answers(day(n), labelled=0.3) for n in (1, 2)])
    as_one_day = flows.drop_columns("day").append_column("day", pa.repeat(day(1), len(flows)))

    merged, whole = (evidence(table).tally(witness, APPS) for table in (flows, as_one_day))

    assert merged.flows.sum() > 3000
    np.testing.assert_array_equal(merged.flows, whole.flows)
    np.testing.assert_allclose(merged.doubt, whole.doubt, atol=0.002)


def test_every_flow_is_counted_once_and_counts_do_not_grow_with_traffic():
    few, many = answers(day(1), 400), answers(day(1), 4000)

    assert len(evidence(few).rows) == len(evidence(many).rows)
    assert sum(confidence_counts(many, InferSettings())["flows"].to_pylist()) == len(many)


def test_the_order_of_flows_changes_no_count():
    flows = answers(day(1), labelled=0.3)
    shuffled = flows.take(np.random.default_rng(0).permutation(len(flows)))
    by_key = [("witness", "ascending"), ("label", "ascending")]

    assert evidence(flows).rows.sort_by(by_key) == evidence(shuffled).rows.sort_by(by_key)


def test_copies_of_a_client_do_not_vouch_for_each_other():
    strays = [Update(app, 0.04, other, 0.6) for app in APPS for other in APPS[:8]]
    flows = answers(day(1), 60, flows=80, updates=strays)
    names = [pc.binary_join_element_wise(flows["client"], str(n), "/") for n in range(10)]
    copies = pa.concat_tables(with_column(flows, "client", name) for name in names)

    once, tenfold = (evidence(table).tally(Witness.NEIGHBOURS, APPS) for table in (flows, copies))

    np.testing.assert_allclose(tenfold.rate, once.rate, atol=0.005)


def test_neighbours_are_compared_in_a_bounded_sample_of_whole_sessions():
    flows = answers(day(1), 4000)

    sampled = evidence(flows, neighbour_flows=6000).tally(Witness.NEIGHBOURS, APPS).pooled()
    whole = evidence(flows).tally(Witness.NEIGHBOURS, APPS).pooled()

    assert sampled.totals[0] == pytest.approx(6000, rel=0.2)
    assert sampled.rate[0] == pytest.approx(whole.rate[0], abs=0.01)


def test_the_worked_example_of_neighbours_holds():
    result = doctest.testmod(neighbours)

    assert (result.failed, result.attempted > 0) == (0, True)
