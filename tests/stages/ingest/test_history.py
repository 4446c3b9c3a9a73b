"""Late, repeated and misdated captures leave what is stored as it should be."""

from datetime import UTC, date, datetime
from pathlib import Path

from flowdrift.capture.accounts import refusal
from flowdrift.capture.files import list_files
from flowdrift.capture.intake import read_heads
from flowdrift.settings.capture import Source
from flowdrift.stages.ingest import lookups
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import CAPTURE_FILES, CAPTURE_QUALITY, CAPTURES, FLOWS, FUTURE_FLOWS
from flowdrift.warehouse.staleness import retirement_stage
from tests.capture import wire
from tests.capture.wire import HOUR, MIDNIGHT, SECOND, Talk, lookup, pcap, tls
from tests.stages.ingest.test_ingest import DAY, EVE, flows_of, run

YEAR_2099 = 4_070_908_800 * SECOND


def take(context, folder, *packets, **options):
    return run(context, wire.write_files(folder, *map(pcap, packets)), **options)


def label(flow, name):
    given = {"source": "analyst", "given_at": datetime.now(UTC), "from_queue": True}
    return {
        "flow_id": flow["flow_id"],
        "day": flow["day"],
        "label": name,
        "held_out": False,
    } | given


def test_labels_stay_with_flows_that_a_late_file_extends_or_joins(spark, context, tmp_path):
    extended = tls(time=MIDNIGHT - 4500, port=1).packets
    joined = Talk(MIDNIGHT - 100 * SECOND, port=50_002)
    for _ in range(3):
        joined.datagram(True, b"\1" * 9).wait(99 * SECOND)
    take(context, tmp_path / "first", sorted(extended[5:] + joined.packets[::2]))
    _, rest, end = flows_of(context)
    context.warehouse.append(LABELS, [label(rest, "extended"), label(end, "joined")])

    take(context, tmp_path / "late", sorted(extended[:5] + joined.packets[1:2]))

    labelled = context.warehouse.read(LABELS).join(
        context.warehouse.read(FLOWS, ["flow_id", "day", "packets"]), ["flow_id", "day"]
    )
    assert sorted((r["label"], r["day"], r["packets"]) for r in labelled.to_pylist()) == [
        ("extended", DAY, 11),
        ("joined", EVE, 3),
    ]


def test_the_next_night_adds_counters_and_names_and_makes_no_day_stale(spark, context, tmp_path):
    long = tls(time=MIDNIGHT - 45_500, sizes=range(-99, -39)).packets
    answer = lookup(MIDNIGHT - 600 * SECOND, "game.example", "203.0.113.50").packets
    call = Talk(MIDNIGHT + SECOND, server="203.0.113.50").datagram(True, b"\1" * 9).packets
    take(context, tmp_path / "eve", answer + long[:46])
    before = [context.ledger.changed_in(EVE, table) for table in (FLOWS, CAPTURE_QUALITY)]

    outcome = take(context, tmp_path / "day", long[40:] + call)

    assert (
        context.ledger.changed_in(EVE, FLOWS) == before[0] < context.ledger.changed_in(DAY, FLOWS)
    )
    assert context.ledger.changed_in(EVE, CAPTURE_QUALITY) > before[1]
    _, continued, named = flows_of(context)
    assert (continued["packets"], outcome.facts["repeated_packets"]) == (len(long), 6)
    assert (named["inferred_name"], named["name_source"]) == ("game.example", "dns")
    lookups.forget(context.warehouse, everything=True)
    assert not list(Path(lookups.folder_of(context.warehouse).path).iterdir())


def test_flows_of_a_retired_day_or_of_the_future_are_listed_and_kept_out(spark, context, tmp_path):
    with context.ledger.attempt(retirement_stage(FLOWS), [EVE]):
        pass
    times = (MIDNIGHT - HOUR, YEAR_2099, MIDNIGHT - 9000 * HOUR)

    outcome = take(context, tmp_path / "in", *(tls(time=time).packets for time in times))

    read, old_day = context.warehouse.read, date(2024, 2, 20)
    assert [read(table)["day"].to_pylist() for table in (FLOWS, CAPTURE_QUALITY, FUTURE_FLOWS)] == [
        [old_day],
        [old_day],
        [date(2099, 1, 1)],
    ]
    assert read(CAPTURES).sort_by("path")["state"].to_pylist() == ["late", "misdated", "read"]
    assert (outcome.exit_status, outcome.facts["late_flows"], outcome.facts["future_flows"]) == (
        3,
        1,
        1,
    )


def test_a_damaged_file_stops_no_ingest_and_its_captures_restore_it(spark, context, tmp_path):
    talks = [tls(time=MIDNIGHT + n * SECOND, port=50_000 + n) for n in range(4)]
    packets, folder = wire.by_time(*talks), tmp_path / "in"
    take(context, folder, packets[:15], packets[15:39])
    (file,) = map(Path, context.warehouse.delta(FLOWS).file_uris())
    file.write_bytes(file.read_bytes()[:99])

    night = take(context, tmp_path / "next", packets[39:])
    hidden = (folder / "cap1.pcap").rename(tmp_path / "elsewhere.pcap")
    partly = run(context, folder)
    wholly = run(context, hidden)

    assert [outcome.exit_status for outcome in (night, partly, wholly)] == [3, 3, 0]
    assert (str(file) in str(night.lines), "cap1.pcap" in str(partly.lines)) == (True, True)
    assert [(f["packets"], f["server_name"]) for f in flows_of(context)] == [
        (11, "app.example.com")
    ] * 4
    assert context.warehouse.read(CAPTURE_QUALITY, ["flows", "packets"]).to_pylist() == [
        {"flows": 4, "packets": 44}
    ]
    assert context.warehouse.read(CAPTURES)["state"].to_pylist() == ["read"] * 3
    assert [outcome.facts["restored_flows"] for outcome in (partly, wholly)] == [2, 1]
    assert run(context, folder, hidden).idle


def test_a_sound_copy_that_release_0_2_refused_is_taken(spark, context, tmp_path):
    folder = wire.write_files(tmp_path / "in", pcap(tls().packets))
    ((file, head),) = read_heads(list_files([Source(path=str(folder))])).items()
    context.warehouse.append(
        CAPTURES, [refusal(file, head, "a damaged copy, bad.pcap, has been read")]
    )
    seen = {
        "sensor": file.sensor,
        "path": file.path,
        "file_bytes": file.size,
        "modified": file.modified,
    }
    context.warehouse.append(CAPTURE_FILES, [seen | {"capture_id": head.capture_id}])

    outcome = run(context, folder)

    assert (outcome.exit_status, [flow["packets"] for flow in flows_of(context)]) == (0, [11])
    assert context.warehouse.read(CAPTURES)["state"].to_pylist() == ["read"]
