import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from flowdrift.errors import WarehouseError
from flowdrift.model.calibration import calibrated
from flowdrift.model.dense import Dense
from flowdrift.model.lookups import Lookup, gathered, plain_gathered
from flowdrift.model.model import NETWORKS, Calibration, Model
from flowdrift.model.scorer import SCORE_SCHEMA, Scorer
from flowdrift.model.sequences import Sequences
from tests.training.made_up_flows import APPS, DAYS, day_of_flows, labelled, with_column

both_networks = pytest.mark.parametrize("network", NETWORKS)
FLOWS = day_of_flows(DAYS[0])


def opinionated(network, classes=APPS):
    model = Model.untrained(network, classes)
    generator = torch.Generator().manual_seed(1)
    for parameter in model.network.parameters():
        parameter.data += 0.15 * torch.randn(parameter.shape, generator=generator)
    return model


def plain_probabilities(model, flows):
    sequences = Sequences.from_arrow(flows)
    tokens = model.network.tokens(sequences.sizes, sequences.gaps_ms)
    return model.network(tokens).detach().softmax(1).numpy()


def test_lists_become_padded_rows_and_missing_gaps_are_marked():
    sizes = pa.array([[9], [5, -7], [], list(range(1, 41))])
    gaps = pa.array([[0.0], None, [], [float("nan"), None, 2.5]])

    sequences = Sequences.from_arrow(pa.table({"sizes": sizes, "gaps_ms": gaps}).slice(1))

    assert sequences.sizes[:, :3].tolist() == [[5, -7, 0], [0, 0, 0], [1, 2, 3]]
    assert sequences.sizes[2, -1] == 32
    assert sequences.gaps_ms[:, :4].tolist() == [[-1] * 4, [-1] * 4, [-1, -1, 2.5, -1]]


def test_bursts_do_not_depend_on_the_segment_size():
    flows = pa.table({"sizes": [[517, -1448, -1448, -104, 93], [517, -1000, -1000, -1000, 93]]})
    sequences = Sequences.from_arrow(flows)

    tokens = opinionated("burstnet").network.tokens(sequences.sizes, sequences.gaps_ms)

    assert tokens[0, 32:].tolist() == tokens[1, 32:].tolist()
    assert tokens[0, 32:35].tolist() == [518, 8191 - 3000 + 1, 94]


@both_networks
@settings(max_examples=25)
@given(
    st.lists(
        st.lists(st.integers(-(2**31), 2**31 - 1) | st.integers(-1600, 1600), max_size=40),
        min_size=1,
        max_size=20,
    ),
    st.none() | st.lists(st.floats(width=32), max_size=40),
)
def test_the_fast_scorer_gives_the_plain_networks_answers(network, sizes, gaps):
    model = opinionated(network)
    sizes = pa.array(sizes * 2, pa.list_(pa.int32()))
    flows = pa.table(
        {"sizes": sizes, "gaps_ms": pa.array([gaps] * len(sizes), pa.list_(pa.float32()))}
    )

    scores = Scorer(model).score(flows)

    expected = -np.sort(-plain_probabilities(model, flows))
    assert scores["confidence"].to_numpy() == pytest.approx(expected[:, 0], abs=1e-4)
    assert np.stack(scores["next_probabilities"].to_pylist()) == pytest.approx(
        expected[:, 1:], abs=1e-4
    )


@pytest.mark.parametrize("count", [1, 47, 49, 200])
def test_lstm_flows_of_any_length_with_gaps_in_them_step_together(count):
    network = opinionated("ls-lstm").network
    torch.manual_seed(count)
    is_packet = (torch.arange(32) < torch.randint(33, (count, 1))) & (torch.rand(count, 32) > 0.1)
    sizes = torch.randint(-1500, 1500, (count, 32), dtype=torch.int32) * is_packet
    tokens = network.tokens(sizes, sizes)

    torch.testing.assert_close(network.folded()(tokens), network.features(tokens).detach())


def test_a_cpu_with_narrow_vectors_gives_the_same_answers(tmp_path):
    check = """
from flowdrift.model.vectors import LANES
from tests.model.test_scoring import *
assert LANES == 32
test_lstm_flows_of_any_length_with_gaps_in_them_step_together(49)
test_compiled_look_ups_have_the_values_and_gradients_of_plain_torch(64, 8)
"""
    narrow = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", check], env=os.environ | narrow, cwd=root, check=True)


@both_networks
def test_scores_name_the_classes_in_order_of_probability(network):
    model = opinionated(network)

    scores = Scorer(model).score(FLOWS)

    ranked = np.array(APPS)[np.argsort(-plain_probabilities(model, FLOWS))]
    assert scores.schema == SCORE_SCHEMA
    assert scores["best_label"].to_pylist() == ranked[:, 0].tolist()
    assert scores["next_labels"].to_pylist() == ranked[:, 1:].tolist()


@both_networks
def test_no_flows_give_no_scores(network):
    assert Scorer(opinionated(network, ("a", "b"))).score(FLOWS.slice(0, 0)).num_rows == 0


@pytest.mark.parametrize(("channels", "width"), [(64, 8), (128, 24), (16, 8), (64, 5)])
def test_compiled_look_ups_have_the_values_and_gradients_of_plain_torch(channels, width):
    torch.manual_seed(0)
    shapes = (3, channels), (width,), (width,), (4,)
    tables = [torch.randn(9, *shape, requires_grad=True) for shape in shapes]
    tokens = torch.randint(9, (50, 12), dtype=torch.int32)
    lookups = [
        Lookup(tables[1], tokens[:, :3], channels),
        Lookup(tables[2], tokens[:, 3:6], channels),
        Lookup(tables[3], tokens[:, 6:], channels + 3 * width),
    ]
    upstream = torch.randn(50, lookups[-1].end)

    fast, plain = (way(tables[0], tokens, 4, lookups) for way in (gathered, plain_gathered))

    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, tables, upstream) for each in (fast, plain))
    )
    with torch.no_grad():
        torch.testing.assert_close(gathered(tables[0], tokens, 4, lookups), plain)


@pytest.mark.parametrize("shape", [(5, 9), (9, 5)])
def test_dense_has_the_gradients_of_a_linear_layer(shape):
    layer, inputs = Dense(*shape), torch.randn(7, shape[0], requires_grad=True)
    upstream, wrt = torch.randn(7, shape[1]), (inputs, layer.weight, layer.bias)
    outputs = layer(inputs), functional.linear(*wrt)

    torch.testing.assert_close(*(torch.autograd.grad(each, wrt, upstream) for each in outputs))


@both_networks
def test_a_model_is_the_same_bytes_after_a_round_trip(network):
    model = Model(
        opinionated(network).network, ("=a", "ü", "c", "d"), Calibration(1.5, 2.25, {"ü": 1.0})
    )

    loaded = Model.from_bytes(model.to_bytes())

    assert loaded.to_bytes() == model.to_bytes()
    assert Scorer(loaded).score(FLOWS) == Scorer(model).score(FLOWS)


@pytest.mark.parametrize(
    ("network", "label", "confidences"),
    [
        ("burstnet", "maps", [0.913844, 0.883879, 0.854977]),
        ("ls-lstm", "unknown", [0.413328, 0.405056, 0.405879]),
    ],
)
def test_a_model_of_format_1_gives_the_answers_that_it_gave_then(network, label, confidences):
    """The files hold tiny networks with random weights, written by release 0.1.0."""
    blob = (Path(__file__).parent / "released" / f"{network}-format-1.safetensors").read_bytes()
    sizes = [[517, -1448, -1448, -104, 93, 400, -2900], [180, -900, 126, -51, 700], [33]]
    gaps = [[0.0, 20, 1, 0, 5, 0, 300], [0.0, 3, 3, 900, 2], [0.0]]

    for model in (opened := Model.from_bytes(blob), Model.from_bytes(opened.to_bytes())):
        scores = Scorer(model).score(pa.table({"sizes": sizes, "gaps_ms": gaps}))

        assert scores["confidence"].to_pylist() == pytest.approx(confidences, abs=1e-5)
        assert scores["label"].to_pylist() == [label] * 3


def test_other_bytes_and_broken_or_newer_models_are_refused():
    diverged = opinionated("burstnet")
    diverged.network.head.bias.data[0] = float("nan")
    newer = safetensors.torch.save({"x": torch.ones(1)}, {"flowdrift": json.dumps({"format": 99})})

    for blob, problem in [
        (b"junk", "not the weights"),
        (diverged.to_bytes(), "finite"),
        (newer, "newer"),
    ]:
        with pytest.raises(WarehouseError, match=problem):
            Model.from_bytes(blob)


def test_calibration_cools_an_overconfident_model_and_rejects_the_stated_share():
    model = opinionated("burstnet")
    model.network.head.weight.data *= 5
    flows = labelled(FLOWS)

    fitted = calibrated(model, flows, temper=True, false_rejects=0.1, labelled=flows[:0])

    assert fitted.calibration.temperature > 2
    scores = Scorer(fitted).score(flows)
    assert scores["label"].to_pylist().count("unknown") / flows.num_rows == pytest.approx(
        0.1, abs=0.01
    )
    assert scores["best_label"] == Scorer(model).score(flows)["best_label"]


def test_a_class_whose_own_labelled_flows_have_a_low_energy_is_not_rejected_wholesale():
    model = opinionated("burstnet")
    flows = with_column(labelled(FLOWS), "label", Scorer(model).best_labels(FLOWS))

    def most_rejected(**given):
        fitted = calibrated(model, flows, temper=False, false_rejects=0.8, **given)
        scores = Scorer(fitted).score(flows).to_pandas()
        return (scores["label"] == "unknown").groupby(scores["best_label"]).mean().max()

    assert most_rejected(labelled=flows[:0]) > 0.8
    assert most_rejected(labelled=flows) < 0.5


def test_a_faultless_or_barely_tested_model_keeps_its_temperature():
    model = opinionated("burstnet")
    agreeing = with_column(labelled(FLOWS), "label", Scorer(model).best_labels(FLOWS))

    faultless = calibrated(model, agreeing, temper=True, false_rejects=0, labelled=agreeing)
    assert faultless.calibration == Calibration()
    few = labelled(FLOWS).slice(0, 20)
    barely = calibrated(model, few, temper=True, false_rejects=0.1, labelled=agreeing).calibration
    assert barely.temperature == 1
    assert barely.reject_below is not None
