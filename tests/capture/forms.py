"""Runs the third-party generator of capture forms, and compares flows with what it expects."""

import json
import subprocess
import sys
from datetime import timedelta

import pyarrow as pa

from flowdrift.capture.files import to_time

STATUS = {"read": 0, "empty": 0, "partial": 3, "refused": 3}


def make_forms(shared, folder, seed):
    script = shared / "captures/make_forms.py"
    command = [sys.executable, "-B", script, folder, "--seed", str(seed)]
    subprocess.run(command, check=True, capture_output=True)
    return json.loads((folder / "expected.json").read_text())


def outcome_of(states):
    ranked = {"damaged": "partial", "refused": "refused", "read": "read", "empty": "empty"}
    return next(outcome for state, outcome in ranked.items() if state in states)


def assert_flows(name, rows, form, pseudonyms):
    rows = sorted(rows, key=lambda row: row["start_time"])
    assert len(rows) == len(form["flows"]), name
    for row, flow in zip(rows, form["flows"], strict=True):
        expected = {key: flow[key] for key in ("protocol", "client_port", "server_port", "sizes")}
        expected |= {
            "client": pseudonyms.of_address(flow["client_ip"], row["sensor"]),
            "server_ip": pseudonyms.of_server(flow["server_ip"], flow["client_ip"], row["sensor"]),
            "server_name": flow["sni"],
            "packets": flow["packets"] or row["packets"],
        }
        assert {key: row[key] for key in expected} == expected, name
        assert abs(row["start_time"] - to_time(flow["start_us"])) <= timedelta(milliseconds=1), name


def assert_names(name, rows, expected, pseudonyms):
    """For a real capture: the named flows are those that tshark finds, no more and no fewer."""
    fields = ("client_port", "server_port", "protocol")
    found = {
        (row["client"], *map(row.get, fields), row["server_name"])
        for row in rows
        if row["server_name"]
    }
    assert found == {
        (
            pseudonyms.of_address(flow["client_ip"], rows[0]["sensor"]),
            *map(flow.get, fields),
            pseudonyms.hide_names(pa.array([flow["sni"]]), rows[0]["sensor"])[0].as_py(),
        )
        for flow in expected["named_flows"]
    }, name
