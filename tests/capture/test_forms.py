import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from flowdrift.warehouse.key import open_pseudonyms
from tests.capture import forms, wire


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 9))]
)
def test_every_form_gives_its_flows_and_outcome_through_the_flows_command(
    shared, cli, context, tmp_path, seed
):
    pseudonyms = open_pseudonyms(context.warehouse.location, context.settings)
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


def test_the_captures_after_faults_in_the_field_give_their_flows(shared, tmp_path):
    script = shared / "captures/make_field_cases.py"
    subprocess.run([sys.executable, "-B", script, tmp_path], check=True)
    cases = json.loads((tmp_path / "expected.json").read_text())
    captures = {name: case for name, case in cases.items() if case["file"].endswith(".pcap")}
    assert len(captures) == 15
    for name, case in captures.items():
        flows, (capture,) = wire.read(tmp_path / case["file"])

        assert (capture["state"], len(flows)) == ("read", len(case["flows"])), name
        for flow, expected in zip(flows, case["flows"], strict=True):
            assert flow["server_name"] == expected["sni"], name
            for column in expected.keys() & flow.keys() - {"server_ip"}:
                assert flow[column] == expected[column], (name, column)
        if "clients" in case:
            assert len({flow["client"] for flow in flows}) == case["clients"], name
