import json

import pyarrow.parquet as pq
import pytest

from flowdrift.capture.pseudonyms import Pseudonyms
from tests.capture import forms, wire


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 9))]
)
def test_every_form_gives_its_flows_and_outcome_through_the_flows_command(
    shared, cli, context, tmp_path, seed
):
    pseudonyms = Pseudonyms(context.pseudonym_key, context.settings.ingest.subscriber_networks)
    for name, form in forms.make_forms(shared, tmp_path / "forms", seed).items():
        out = tmp_path / f"{name}.parquet"

        result = cli("flows", tmp_path / "forms" / name, "--out", out)

        assert result.status == forms.STATUS[form["outcome"]], name
        assert ("is damaged" in result.out) == (form["outcome"] == "partial"), name
        assert out.exists() == (form["outcome"] != "refused"), name
        if out.exists():
            forms.assert_flows(name, pq.read_table(out).to_pylist(), form, pseudonyms)


def test_every_form_gives_the_same_flows_in_small_pieces_and_a_tiny_table(shared, tmp_path):
    for name in forms.make_forms(shared, tmp_path, seed=11):
        whole = wire.read(tmp_path / name)
        cut_up = wire.read(tmp_path / name, task_bytes=15_000, table_flows=3)

        assert cut_up.flows == whole.flows, name
        for one, other in zip(whole.captures, cut_up.captures, strict=True):
            assert one | {"table_overflows": 0} == other | {"table_overflows": 0}, name
            assert wire.accounted(one) == one["packets"], name


def test_real_captures_give_the_names_that_tshark_finds(shared):
    folder = shared / "captures/real"
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        flows, (capture,) = wire.read(folder / name)

        forms.assert_names(name, flows, expected, wire.PSEUDONYMS)
        assert capture["packets"] == wire.accounted(capture) == expected["packets"]
        assert sum(flow["packets"] for flow in flows) == capture["packets_in_flows"]
        assert wire.read(folder / name, table_flows=1).flows == flows
