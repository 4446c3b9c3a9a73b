"""Damaged and hostile files. Kernels check every index, so a stray read would raise here."""

import bz2
import gzip
import lzma
import struct
import tracemalloc
from random import Random

import lz4.frame
import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdrift.capture.kernels.jit import new_record
from flowdrift.capture.kernels.records import READER, RECORD, find_records
from tests.capture import forms, wire
from tests.capture.framings import FRAMINGS, LINKS, TUNNELS
from tests.capture.wire import MIDNIGHT, Packet, Talk, pcap, pcapng, tls

PACKETS = wire.by_time(*(tls(port=port, time=MIDNIGHT + port) for port in range(50_000, 50_010)))
COMPRESSORS = {
    "gzip": gzip.compress,
    "zstd": zstandard.compress,
    "lz4": lz4.frame.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "bzip2": bz2.compress,
}


def test_kernels_really_check_their_bounds():
    reader = new_record(READER)
    reader["header_bytes"] = 1  # too short for the fields that will be read

    with pytest.raises(IndexError):
        find_records(np.zeros(4, np.uint8), 0, 4, 0, True, reader, np.empty(1, RECORD))


@pytest.mark.parametrize("write", [pcap, pcapng])
@pytest.mark.parametrize("task_bytes", [5_000, 10**9])
@pytest.mark.parametrize("length", [2**31, 200_000, 3_000])
def test_a_bad_length_costs_only_its_own_packet(read_files, write, task_bytes, length):
    content = bytearray(write(PACKETS))
    at = len(write(PACKETS[:50])) + (8 if write is pcap else 4)
    content[at : at + 4] = struct.pack("<I", length)

    flows, (capture,) = read_files(bytes(content), task_bytes=task_bytes)

    assert flows == read_files(write(PACKETS[:50] + PACKETS[51:])).flows
    assert capture["state"] == "damaged"
    assert capture["damaged_bytes"] == len(write(PACKETS[:51])) - len(write(PACKETS[:50]))


def test_a_tail_of_zeros_is_damage_and_not_packets(read_files):
    _, (capture,) = read_files(pcap(PACKETS) + bytes(100_000))

    assert (capture["packets"], capture["damaged_bytes"]) == (len(PACKETS), 100_000)


@pytest.mark.parametrize("write", [pcap, pcapng])
def test_a_capture_carried_inside_packets_does_not_mislead_the_split(read_files, write):
    download = Talk(time=MIDNIGHT, port=40_000).open()
    for _ in range(3):
        download.send(False, write(PACKETS))

    flows, (capture,) = read_files(write(download.packets), task_bytes=9_000)

    assert ([flow["packets"] for flow in flows], capture["state"]) == ([6], "read")


def test_a_later_section_with_another_link_survives_the_split(read_files):
    framed = [packet._replace(data=wire.ethernet(packet.data)) for packet in PACKETS[40:]]

    flows, _ = read_files(pcapng(PACKETS[:40]) + pcapng(framed, link=1), task_bytes=4_000)

    assert flows == read_files(pcap(PACKETS)).flows


def test_an_interface_may_shift_its_clock(read_files):
    offset = struct.pack("<HHq4x", 14, 8, MIDNIGHT // wire.SECOND)
    shifted = [packet._replace(time=packet.time - MIDNIGHT) for packet in PACKETS]

    assert read_files(pcapng(shifted, options=offset)).flows == read_files(pcap(PACKETS)).flows


@pytest.mark.parametrize("compress", COMPRESSORS.values(), ids=COMPRESSORS)
def test_a_compressed_file_that_is_cut_gives_all_before_the_cut(read_files, compress):
    content = pcap(PACKETS)
    sound = len(pcap(PACKETS[:60]))

    _, (capture,) = read_files(compress(content[:sound]) + compress(content[sound:])[:20])

    assert (capture["state"], capture["packets"]) == ("damaged", 60)


@pytest.mark.parametrize("name", ["gzip", "zstd", "xz", "bzip2"])
def test_a_decompression_bomb_is_stopped_in_bounded_memory(read_files, name):
    compress = COMPRESSORS[name]
    bomb = compress(pcap(PACKETS)) + compress(bytes(16 << 20)) * 4000  # 64 GB
    tracemalloc.start()

    flows, (capture,) = read_files(bomb, table_flows=100)

    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "expands over 500 times" in capture["problem"]
    assert (len(flows), capture["damaged_bytes"] < 200 << 20, peak < 400 << 20) == (10, True, True)


def test_deep_nesting_is_skipped_and_counted(read_files):
    data = PACKETS[0].data
    for _ in range(500):
        data = wire.in_tunnel(4, data)

    _, (capture,) = read_files(pcap([Packet(MIDNIGHT, data), *PACKETS]))

    assert (capture["skipped_too_deep"], capture["packets_in_flows"]) == (1, len(PACKETS))


def test_a_flood_overflows_the_table_and_loses_nothing(read_files):
    syns = [Talk(MIDNIGHT + n * 5, 1024 + n).send(True, flags=wire.SYN) for n in range(3000)]

    flows, (capture,) = read_files(pcap(wire.by_time(*syns, tls(time=MIDNIGHT))), table_flows=100)

    assert len(flows) == 3001
    assert [flow["packets"] for flow in flows if flow["server_name"]] == [11]
    assert capture["table_overflows"] >= 30


def mutate(data, random, count):
    data = bytearray(data)
    for _ in range(count if data else 0):
        at = min(int(random.expovariate(1 / 40)), len(data) - 1)
        at = random.choice([at, random.randrange(len(data))])
        data[at] = random.choice([0, 1, 0x45, 0x60, 0xFF, data[at] ^ 1 << random.randrange(8)])
    return bytes(data)


def assert_sound(reading):
    """Whatever came in, each packet is accounted for once."""
    assert all(wire.accounted(capture) == capture["packets"] for capture in reading.captures)
    in_flows = sum(capture["packets_in_flows"] for capture in reading.captures)
    assert sum(flow["packets"] for flow in reading.flows) == in_flows
    assert len({flow["flow_id"] for flow in reading.flows}) == len(reading.flows)
    assert all(len(flow["sizes"]) <= 32 and all(flow["sizes"]) for flow in reading.flows)


@settings(max_examples=150)
@given(seed=st.integers(0, 2**32))
def test_mutated_packets_are_all_accounted_for(read_files, seed):
    random = Random(seed)
    quic = Talk().datagram(True, wire.quic_initial(wire.hello_message("q" * 90 + ".example")))
    link, frame = random.choice([LINKS["ethernet"], random.choice(list(FRAMINGS.values()))])
    packets = []
    for packet in random.choices(PACKETS + quic.packets * 10, k=400):
        data = packet.data
        for wrap in random.choices(list(TUNNELS.values()), k=random.randint(0, 2)):
            data = wrap(data)
        data = mutate(frame(data), random, random.randint(0, 4))
        packets.append(packet._replace(data=data[: random.choice([9999, random.randint(1, 150)])]))

    assert_sound(read_files(pcap(packets, link), table_flows=random.choice([5, 1000])))


@settings(max_examples=200)
@given(seed=st.integers(0, 2**32))
def test_mutated_files_are_all_accounted_for(read_files, seed):
    random = Random(seed)
    content = mutate(random.choice([pcap, pcapng])(PACKETS), random, random.randint(1, 60))
    if random.random() < 0.4:
        content = mutate(random.choice(list(COMPRESSORS.values()))(content), random, 1)

    assert_sound(read_files(content[: random.randint(0, 2 * len(content))], task_bytes=9_000))


@pytest.mark.slow
def test_mutations_of_every_form_and_real_capture_are_accounted_for(shared, tmp_path):
    forms.make_forms(shared, tmp_path / "forms", seed=5)
    paths = [*(tmp_path / "forms").glob("*/*.pcap*"), *(shared / "captures/real").glob("*.pcap*")]
    random = Random(0)
    for path in sorted(paths):
        content = path.read_bytes()[:60_000]
        for _ in range(40):
            mutated = mutate(content, random, random.choice([3, 30, 300, 3000]))
            folder = wire.write_files(tmp_path / "mutated", mutated)

            assert_sound(wire.read(folder, task_bytes=random.choice([20_000, 10**9])))
