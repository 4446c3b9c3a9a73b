"""A packet that several captures hold counts once, and one that only looks alike still counts."""

from itertools import pairwise
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.capture import wire
from tests.capture.framings import ETHERNET, framed
from tests.capture.nights import Nights
from tests.capture.wire import HOUR, MIDNIGHT, Talk, pcap, pcapng, tls

START = MIDNIGHT + HOUR


def _stream(start):
    talk = Talk(start, port=40_000, server_port=9000)
    for turn in range(300):
        talk.datagram(turn % 3 == 0, turn.to_bytes(2) * 50)
    return talk


TALKS = [
    Talk(START + 1, port=30_000).open().exchange(*[-900, -900, 60] * 100),
    _stream(START + 2),
    *(tls(port=50_000 + n, time=START + n * 7013) for n in range(40)),
]
PACKETS = wire.by_time(*TALKS)
FROM_CLIENTS, FROM_SERVERS = ([p for p in PACKETS if p.from_client == side] for side in (1, 0))


def damaged(packets, at):
    return pcap(packets[:at]) + bytes(30) + pcap(packets[at + 40 :])[24:]


def overwritten(content, at):
    return content[:at] + b"\xff" * 4 + content[at + 4 :]


ARCHIVES = {
    "overlapping_ends": [pcap(PACKETS[:700]), pcap(PACKETS[350:])],
    "one_packet_in_common": [pcap(PACKETS[:501]), pcap(PACKETS[500:])],
    "a_slice": [pcap(PACKETS), pcap(PACKETS[400:600])],
    "converted": [pcap(PACKETS), pcapng(PACKETS)],
    "in_another_link_type": [pcap(PACKETS), pcap(framed(PACKETS, wire.ethernet), ETHERNET)],
    "cut_to_a_snap_length": [pcap(PACKETS), pcap(PACKETS, snap=60)],
    "one_flow_filtered_out": [pcap(PACKETS), pcap(TALKS[20].packets)],
    "one_direction_filtered_out": [pcap(PACKETS), pcap(FROM_SERVERS)],
    "merged": [
        pcap(PACKETS),
        *(pcap(PACKETS[at : at + 210]) for at in range(0, len(PACKETS), 210)),
    ],
    "damaged_and_sound": [damaged(PACKETS, 600), pcap(PACKETS)],
    "damaged_and_sound_in_a_series": [
        *(pcap(PACKETS[:200]), pcap(PACKETS[900:])),
        *(damaged(PACKETS[200:900], 400), pcap(PACKETS[200:900])),
    ],
    "a_wrong_length_and_sound": [
        overwritten(pcap(PACKETS), len(pcap(PACKETS[:600])) + 8),
        pcap(PACKETS),
    ],
    "damaged_in_two_places": [damaged(PACKETS, 600), damaged(PACKETS, 300)],
    "no_overlap_by_direction": [pcap(FROM_CLIENTS), pcap(FROM_SERVERS)],
    "no_overlap_by_turns": [pcap(PACKETS[::2]), pcap(PACKETS[1::2])],
}


def counted(flows):
    columns = ("client_port", "client_packets", "server_packets", "bytes", "sizes", "server_name")
    return sorted(list(map(flow.get, columns)) for flow in flows)


@pytest.fixture(scope="module")
def truth(read_files):
    flows = read_files(pcap(PACKETS)).flows
    assert sum(flow["packets"] for flow in flows) == len(PACKETS)
    return counted(flows)


@pytest.mark.parametrize("files", ARCHIVES.values(), ids=ARCHIVES)
def test_in_one_run_or_in_any_order_of_runs_each_packet_counts_once(
    read_files, truth, tmp_path, files
):
    assert counted(read_files(*files).flows) == truth
    for name, ordered in (("forth", files), ("back", files[::-1])):
        assert counted(Nights(tmp_path / name).take(*ordered).flows) == truth, name


@settings(max_examples=15)
@given(seed=st.integers(0, 2**32))
def test_a_series_whose_files_overlap_counts_each_packet_once(
    read_files, truth, tmp_path_factory, seed
):
    random = Random(seed)
    cuts = [0, *sorted(random.sample(range(50, len(PACKETS) - 50), 3)), len(PACKETS)]
    files = [
        pcap(PACKETS[max(0, start - random.choice([0, 1, 5, 300])) : stop])
        for start, stop in pairwise(cuts)
    ]
    random.shuffle(files)

    assert counted(read_files(*files, task_bytes=random.choice([40_000, 10**9])).flows) == truth
    nights = Nights(tmp_path_factory.mktemp("nights"), keeps_files=True)
    assert counted(nights.take(*files).flows) == truth


def test_a_slice_too_short_for_any_mark_is_found_in_the_file_that_it_came_from(read_files, truth):
    for start in (500, 700):
        assert counted(read_files(pcap(PACKETS), pcap(PACKETS[start : start + 3])).flows) == truth


def test_a_capture_that_release_0_2_read_has_no_marks_and_is_searched(truth, tmp_path):
    nights = Nights(tmp_path / "old").take(pcap(PACKETS[350:]))
    for capture in nights.captures.values():
        capture |= dict.fromkeys(("packet_marks", "mark_times", "damage_times"))
    nights.folder = tmp_path / "new"

    assert counted(nights.take(pcap(PACKETS[:700])).flows) == truth


def test_a_late_file_of_one_direction_is_no_repeat_of_the_time_around_it(truth, tmp_path):
    early, late, last = FROM_SERVERS[:150], FROM_SERVERS[150:300], FROM_SERVERS[300:]

    nights = Nights(tmp_path).take(*map(pcap, (FROM_CLIENTS, early, last, late)))

    assert counted(nights.flows) == truth
