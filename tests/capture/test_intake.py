"""Which files are read, with no Spark: copies, growth, files in the making, stray files."""

import gzip
import os
from datetime import UTC, datetime, timedelta

import pytest

from flowdrift.capture.files import list_files
from flowdrift.capture.intake import Intake, read_heads
from flowdrift.capture.meter import meter_task
from flowdrift.capture.pieces import Report, Rules
from flowdrift.files.location import Location
from flowdrift.settings.capture import IngestSettings, Source
from tests.capture import wire
from tests.capture.wire import MIDNIGHT, pcap, pcapng, tls

PACKETS = wire.by_time(*(tls(port=n, time=MIDNIGHT + n * 500) for n in range(50_000, 50_060)))
RULES = Rules.of(wire.PSEUDONYMS, IngestSettings(), "UTC", bucket_bits=1)


def take_in(path, known=(), sensor="default", before_reading=lambda: None, **options):
    intake = Intake(
        read_heads(list_files([Source(path=str(path), sensor=sensor)])), known, **options
    )
    intake.tasks = []

    def run_tasks(tasks):
        intake.tasks += tasks
        before_reading()
        return [r for task in tasks for r in meter_task(task, RULES) if isinstance(r, Report)]

    intake.read(run_tasks, cores=2)
    intake.rows = list(intake.captures.values())
    return intake


def saved(path, content):
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("write", [pcap, pcapng])
def test_a_copy_in_any_guise_adds_nothing(tmp_path, write):
    content = write(PACKETS)
    known = take_in(saved(tmp_path / "first", content)).rows
    guises = {"moved": content, "packed": gzip.compress(content), "partial": content[:100_001]}

    for name, guise in guises.items():
        again = take_in(saved(tmp_path / name, guise), known)

        assert (again.new_packets, again.rows) == (0, []), name
        assert list(again.seen.values()) == [known[0]["capture_id"]]
        assert bool(again.tasks) == (name != "moved")
    assert take_in(tmp_path).new_packets == len(PACKETS)
    assert take_in(tmp_path / "first", known, sensor="other").new_packets == len(PACKETS)


@pytest.mark.parametrize("write", [pcap, pcapng])
@pytest.mark.parametrize("cut", [200, 5_000, 100_001])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_that_grew_adds_only_its_new_packets(tmp_path, write, cut, pack):
    path = tmp_path / "cap.pcap"
    early = take_in(saved(path, write(PACKETS)[:cut]))

    late = take_in(saved(path, pack(write(PACKETS))), early.rows)

    assert 0 < early.new_packets == len(PACKETS) - late.new_packets
    assert late.rows == take_in(path).rows
    assert late.superseded == set(early.captures)


def test_files_that_share_only_their_first_packet_are_both_read(tmp_path):
    wire.write_files(tmp_path, pcap(PACKETS[:300]), pcap(PACKETS[:1] + PACKETS[300:]))

    assert take_in(tmp_path).new_packets == len(PACKETS) + 1


def test_a_sound_copy_of_a_damaged_capture_takes_its_place(tmp_path):
    damaged = pcap(PACKETS[:500]) + bytes(30) + pcap(PACKETS[501:])[24:]
    (known,) = take_in(saved(tmp_path / "bad.pcap", damaged)).rows

    again = take_in(saved(tmp_path / "good.pcap", pcap(PACKETS)), [known])

    assert (again.rows[0]["state"], again.superseded) == ("read", {known["capture_id"]})


def test_a_recent_file_waits_only_if_it_is_unfinished_or_growing(tmp_path):
    parts = [pcap(PACKETS[start : start + 100]) for start in range(0, 500, 100)]
    contents = (
        parts[0],
        parts[1][:-9],
        parts[2],
        gzip.compress(parts[3])[:-50],
        parts[4][:-9],
        b"",
    )
    wire.write_files(tmp_path, *contents)
    os.utime(tmp_path / "cap4.pcap", (0, 0))

    intake = take_in(
        tmp_path,
        unsettled_after=datetime.now(UTC) - timedelta(minutes=10),
        before_reading=lambda: saved(tmp_path / "cap2.pcap", parts[2] + b"more"),
    )

    assert sorted(file.path[-6] for file in intake.waiting) == ["1", "2", "3", "5"]
    assert [(row["path"][-6], row["state"]) for row in intake.rows] == [
        ("0", "read"),
        ("4", "damaged"),
    ]
    assert (intake.new_packets, len(intake.revoked)) == (199, 3)


@pytest.mark.parametrize("mishap", [os.unlink, lambda path: saved(path, pcap(PACKETS[5:]))])
def test_a_file_that_vanishes_or_is_overwritten_stops_no_other_and_is_tried_again(tmp_path, mishap):
    wire.write_files(tmp_path, pcap(PACKETS[:50]), pcap(PACKETS[50:]))

    intake = take_in(tmp_path, before_reading=lambda: mishap(tmp_path / "cap0.pcap"))

    assert [row["state"] for row in intake.rows] == ["refused", "read"]
    assert [file.path[-9:] for file in intake.seen] == ["cap1.pcap"]
    assert take_in(saved(tmp_path / "cap0.pcap", pcap(PACKETS[:50])), intake.rows).new_packets == 50


def test_odd_folders_are_listed_once_and_whole(tmp_path):
    saved(tmp_path / os.fsdecode("省网.pcap".encode("gbk")), pcap(PACKETS))
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "dangling.pcap").symlink_to(tmp_path / "nowhere")
    os.mkfifo(tmp_path / "live.pcap")
    saved(tmp_path / "day.tar.gz", gzip.compress(b"an archive that may hold captures"))
    saved(tmp_path / "notes.txt", b"link 3")

    rows = take_in(tmp_path).rows

    assert [(row["state"], row["packets"]) for row in rows] == [
        ("refused", 0),
        ("read", len(PACKETS)),
    ]
    assert rows[1]["path"].encode().endswith(b".pcap")


def test_captures_behind_a_url_are_read_through_arrow(tmp_path, monkeypatch):
    folder = wire.write_files(
        tmp_path / "in", pcap(PACKETS[:300]), gzip.compress(pcap(PACKETS[300:]))
    )
    (folder / "cap0.pcap").rename(folder / "50% of link #3?.pcap")
    local = wire.read(folder)
    monkeypatch.setattr(Location, "parse", lambda path: Location("file", path))

    flows, captures = wire.read(folder, task_bytes=30_000)

    assert flows == local.flows
    assert [row["path"] for row in captures] == [f"file://{row['path']}" for row in local.captures]
