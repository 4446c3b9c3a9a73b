import gzip
import json
import os
import subprocess
import sys
from collections import defaultdict
from datetime import date
from pathlib import Path

import pytest

from flowdrift.settings import Settings
from flowdrift.settings.capture import Source
from flowdrift.stages.context import Context
from flowdrift.stages.ingest import ingest, journal
from flowdrift.stages.ingest.flows import read_captures
from flowdrift.tables.traffic import CAPTURE_QUALITY, CAPTURES, FLOWS, TABLES
from flowdrift.warehouse import commits
from flowdrift.warehouse.key import open_pseudonyms
from flowdrift.warehouse.store import Warehouse
from tests.capture import forms, wire
from tests.capture.wire import HOUR, MIDNIGHT, SECOND, Talk, pcap, tls

EVE, DAY = date(2025, 2, 28), date(2025, 3, 1)
PACKETS = wire.by_time(
    tls("before.example.com", time=MIDNIGHT - HOUR, port=1),
    tls("across.example.com", time=MIDNIGHT - 6_500, sizes=range(-99, -50), port=2),
    Talk(MIDNIGHT - SECOND, port=3)
    .datagram(True, b"\x01" * 9)
    .wait(100 * SECOND)
    .datagram(False, b"\x02" * 8)
    .wait(100 * SECOND)
    .datagram(True, b"\x03" * 7),
    tls("after.example.com", time=MIDNIGHT + HOUR, port=4),
)


def run(context, *paths, **options):
    return ingest.run(context, [Source(path=str(path)) for path in paths], **options)


def flows_of(context):
    return wire.in_order(context.warehouse.read(FLOWS).drop_columns("meter_state").to_pylist())


def without_spark(context, path):
    batches = read_captures(context.settings, [Source(path=str(path))]).batches()
    return wire.in_order(row for batch in batches for row in batch.to_pylist())


def tables_of(context):
    read = context.warehouse.read
    return [read(t).sort_by([(key, "ascending") for key in t.key]).to_pylist() for t in TABLES]


def new_context(folder, key_file, time_zone=None):
    settings = Settings(warehouse=str(folder), key_file=str(key_file))
    return Context(settings, Warehouse.open(folder, create=True, time_zone=time_zone))


def test_every_form_and_real_capture_is_ingested(spark, shared, context, tmp_path):
    expected = forms.make_forms(shared, tmp_path / "forms", seed=21)
    real = json.loads((shared / "captures/real/expected.json").read_text())
    sources = [Source(path=str(tmp_path / "forms" / name), sensor=name) for name in expected]
    sources += [Source(path=str(shared / "captures/real" / name), sensor=name) for name in real]

    outcome = ingest.run(context, sources)

    flows, captures = defaultdict(list), defaultdict(list)
    for table, by_sensor in ((FLOWS, flows), (CAPTURES, captures)):
        for row in context.warehouse.read(table).to_pylist():
            by_sensor[row["sensor"]].append(row)
    pseudonyms = open_pseudonyms(context.warehouse.location, context.settings)
    for name, form in expected.items():
        forms.assert_flows(name, flows[name], form, pseudonyms)
        assert forms.outcome_of({row["state"] for row in captures[name]}) == form["outcome"], name
    for name, found in real.items():
        forms.assert_names(name, flows[name], found, pseudonyms)
    for name, rows in captures.items():
        assert all(wire.accounted(row) == row["packets"] for row in rows)
        assert sum(r["packets_in_flows"] for r in rows) == sum(f["packets"] for f in flows[name])
    assert outcome.exit_status == 3

    quality = {row["sensor"]: row for row in context.warehouse.read(CAPTURE_QUALITY).to_pylist()}
    signs = ("truncated_packets", "one_direction_flows", "no_start_flows", "lossy_flows")
    shown = {
        name: [sign for sign in (*signs, "packets_skipped") if quality[name][sign]]
        for name in ("ip_in_ipv4", "snaplen_96", "client_side_only", "tcp_gap", "other_protocols")
    }
    assert (quality["gro"]["merged_flows"], quality["pcap_us"]["merged_flows"]) == (4, 0)
    assert list(shown.values()) == [
        ["no_start_flows"],  # the forms' UDP on port 443 looks like QUIC met midway
        ["truncated_packets", "no_start_flows"],
        ["one_direction_flows", "no_start_flows"],
        ["no_start_flows", "lossy_flows"],
        ["no_start_flows", "packets_skipped"],
    ]


def test_late_files_complete_flows_and_mark_only_their_days(spark, context, tmp_path):
    eve = [packet for packet in PACKETS if packet.time < MIDNIGHT]
    late = [packet for packet in PACKETS if MIDNIGHT <= packet.time < MIDNIGHT + 150 * SECOND]
    rest = PACKETS[len(eve) + len(late) :]
    far = tls(time=MIDNIGHT + 30 * HOUR).packets
    folder = wire.write_files(tmp_path / "in", pcap(eve), pcap(rest + far))
    run(context, folder)
    revision = {day: context.ledger.changed_in(day, FLOWS) for day in (EVE, DAY, date(2025, 3, 2))}
    assert len(flows_of(context)) == 6  # the gap has cut the UDP flow in two

    (folder / "late.pcap").write_bytes(pcap(late))
    outcome = run(context, folder)

    whole = wire.write_files(tmp_path / "whole", pcap(PACKETS + far))
    assert flows_of(context) == without_spark(context, whole)
    assert [flow["day"] for flow in flows_of(context)][:4] == [EVE, EVE, EVE, DAY]
    stale = [
        day for day, before in revision.items() if context.ledger.changed_in(day, FLOWS) != before
    ]
    assert stale == outcome.facts["days"] == [EVE, DAY]
    quality = context.warehouse.read(CAPTURE_QUALITY).sort_by("day")
    assert quality["flows"].to_pylist() == [3, 1, 1]


def test_known_files_cost_no_spark_and_add_nothing(spark, cli, context, tmp_path):
    folder = wire.write_files(tmp_path / "in", pcap(PACKETS), b"not a capture at all, just text")
    assert cli("ingest", folder).status == 3
    before = tables_of(context)[:3]
    moved = folder.rename(tmp_path / "moved")

    script = (
        "import sys; from flowdrift.cli import main; status = main(['ingest', sys.argv[1]]);"
        "print(status, {'pyspark', 'numba'} & set(sys.modules))"
    )
    again = subprocess.run([sys.executable, "-c", script, moved], capture_output=True, text=True)
    (moved / "cap0.pcap.gz").write_bytes(gzip.compress(pcap(PACKETS)))
    nightly = run(context, moved, settled_only=True)

    assert again.stdout.splitlines()[-1] == "3 set()"
    assert (nightly.idle, nightly.exit_status) == (True, 0)
    assert tables_of(context)[:3] == before
    stored = b"".join(p.read_bytes() for p in (tmp_path / "warehouse").rglob("*") if p.is_file())
    assert b"10.1.2.3" not in stored
    assert bytes([10, 1, 2, 3]) not in stored


def test_a_folder_that_cannot_be_listed_is_reported_each_night_until_it_can(context, tmp_path):
    folder = wire.write_files(tmp_path / "in", b"")
    os.utime(folder / "cap0.pcap", (0, 0))
    (folder / "today").symlink_to("today")

    nights = [run(context, folder, settled_only=True) for _ in range(2)]
    states = sorted(context.warehouse.read(CAPTURES)["state"].to_pylist())
    (folder / "today").unlink()
    nights.append(run(context, folder, settled_only=True))

    assert [night.exit_status for night in nights] == [3, 3, 0]
    assert states == ["empty", "refused"]
    assert context.warehouse.read(CAPTURES)["state"].to_pylist() == ["empty"]


def test_the_next_night_rewrites_only_the_files_of_open_flows(spark, context, tmp_path):
    def files():
        return set(context.warehouse.delta(FLOWS).file_uris())

    talks = [
        Talk(MIDNIGHT + n * 20_000, 1024 + n).send(True, flags=wire.SYN) for n in range(25_000)
    ]
    last = tls(time=talks[-1].time).packets
    run(context, wire.write_files(tmp_path / "one", pcap(wire.by_time(*talks) + last[:5])))
    before = files()

    run(context, wire.write_files(tmp_path / "two", pcap(last[5:])))

    assert (len(before), len(before & files())) == (2, 1)
    stored = context.frames.read(FLOWS)
    assert stored.selectExpr("count(*)", "sum(packets)").first() == (25_001, 25_011)
    latest = f"timestamp_micros({last[-1].time})"
    assert stored.where(f"end_time >= {latest}").first().server_name == "app.example.com"


class KilledError(Exception):
    pass


def test_a_run_that_dies_before_or_after_its_commit_is_finished_by_the_next(
    spark, tmp_path, monkeypatch
):
    def die(*_):
        raise KilledError

    path = tmp_path / "cap.pcap"
    context = new_context(tmp_path / "killed", tmp_path / "key", "Asia/Shanghai")
    path.write_bytes(pcap(PACKETS)[:6_000])
    with monkeypatch.context() as patch, pytest.raises(KilledError):
        patch.setattr(commits, "swap_files", die)
        run(context, path)
    with monkeypatch.context() as patch, pytest.raises(KilledError):
        patch.setattr(journal.Journal, "apply", die)
        run(context, path)
    assert flows_of(context) and not context.warehouse.read(CAPTURES)

    path.write_bytes(pcap(PACKETS))
    outcome = run(context, path)

    clean = new_context(tmp_path / "clean", tmp_path / "key", "Asia/Shanghai")
    run(clean, path)
    assert tables_of(context) == tables_of(clean)
    assert "interrupted" in outcome.lines[-1]
    assert {flow["day"] for flow in flows_of(context)} == {DAY}


@pytest.mark.slow
def test_the_job_runs_under_spark_submit(context, tmp_path):
    job = Path(__file__).parents[3] / "jobs/ingest.py"
    folder = wire.write_files(tmp_path / "in", pcap(PACKETS))

    subprocess.run(["spark-submit", job, folder], cwd=tmp_path, check=True)

    assert flows_of(context) == without_spark(context, folder)
