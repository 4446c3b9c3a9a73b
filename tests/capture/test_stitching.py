"""However packets are shared among files, tasks and nights, the flows are the same."""

from random import Random

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdrift.capture.files import list_files
from flowdrift.capture.intake import Intake, read_heads
from flowdrift.capture.meter import meter_task
from flowdrift.capture.pieces import STORED_ROWS, Parcel, Report, Rules
from flowdrift.capture.rows import stitch_parcels
from flowdrift.settings.capture import IngestSettings, Source
from flowdrift.tables.traffic import FLOWS
from tests.capture import wire
from tests.capture.wire import MIDNIGHT, SECOND, Talk, pcap

RULES = Rules.of(wire.KEY, IngestSettings(), "UTC", bucket_bits=1)
seeds = st.integers(0, 2**32)


def conversation(random, time, port):
    """A connection with repeats, keep-alives and pauses, and the sizes that it must give."""
    client, server = random.choice([("10.0.0.1", "203.0.113.1"), ("fd00::1", "2001:db8::1")])
    talk, sizes = Talk(time, port, client, server, isn=random.getrandbits(32)), []
    if is_tcp := random.random() < 0.7:
        hello = wire.hello_record(f"n{port}.example.com", padding_before=1500)
        talk.open().send(True, hello[:1400]).send(True, hello[1400:])
        sizes += [1400, len(hello) - 1400]
    for _ in range(random.randint(1, 50)):
        size, from_client = random.randint(4, 300), not sizes or random.random() < 0.3
        sizes.append(size if from_client else -size)
        if not is_tcp:
            talk.datagram(from_client, b"\x01" + random.randbytes(size - 1))
            continue
        talk.exchange(sizes[-1]).wait(random.choice([0, 0, SECOND]))
        if random.random() < 0.3:
            repeated = random.choice([1, size])
            talk.send(from_client, b"x" * repeated, back=repeated)
        if random.random() < 0.3:
            talk.send(not from_client)
    return talk.close() if is_tcp else talk, sizes[:32]


def traffic(seed, *, reuse_ports):
    """Around midnight. Returns the packets, and each flow's sizes and count of packets."""
    random, talks = Random(seed), []
    for port in random.sample(range(40_000, 60_000), random.randint(1, 4)):
        talks.append(conversation(random, MIDNIGHT - random.randint(0, 9 * SECOND), port))
        if reuse_ports and talks[-1][1][0] == 1400:
            talks.append(conversation(random, talks[-1][0].time, port))
    expected = sorted((sizes, len(talk.packets)) for talk, sizes in talks)
    return wire.by_time(*(talk for talk, _ in talks)), expected


def share_out(packets, random):
    """Into files by time, and perhaps by direction too, in any order."""
    sides = [packets]
    if random.random() < 0.5:
        sides = [[p for p in packets if p.from_client == side] for side in (True, False)]
    files = []
    for side in sides:
        cuts = sorted(random.choices(range(len(side) + 1), k=random.randint(0, 5)))
        files += [side[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True) if side[a:b]]
    random.shuffle(files)
    return [pcap(file) for file in files]


def night_by_night(folder, contents):
    """As in `ingest`: each night sees one file, and the stored rows of the nights before."""
    rows = []
    for night, content in enumerate(contents):
        files = list_files([Source(path=str(wire.write_files(folder / str(night), content)))])
        results = []

        def run_tasks(tasks, results=results):
            results += [result for task in tasks for result in meter_task(task, RULES)]
            return [result for result in results if isinstance(result, Report)]

        Intake(read_heads(files)).read(run_tasks, cores=1)
        parcels = [result._replace(bucket=0) for result in results if isinstance(result, Parcel)]
        stored = pa.RecordBatch.from_pylist(rows, FLOWS.arrow_schema).serialize().to_pybytes()
        parcels.append(Parcel(STORED_ROWS, "default", 0, stored))
        rows = [
            row
            for flows, _, unchanged in stitch_parcels(parcels, RULES)
            for row in flows.to_pylist() + unchanged.to_pylist()
        ]
    return wire.in_order(rows)


@settings(max_examples=120)
@given(seed=seeds, table_flows=st.sampled_from([1, 2, 1000]))
def test_files_in_any_order_give_the_flows_of_one_file(read_files, seed, table_flows):
    packets, expected = traffic(seed, reuse_ports=True)
    whole = read_files(pcap(packets)).flows

    files = share_out(packets, Random(seed))
    cut_up = read_files(*files, task_bytes=4_000, table_flows=table_flows).flows

    assert sorted((flow["sizes"], flow["packets"]) for flow in whole) == expected
    assert cut_up == whole
    assert read_files(*files).flows == whole


@settings(max_examples=60)
@given(seed=seeds)
def test_packets_written_out_of_order_give_the_same_flows(read_files, seed):
    random, (packets, _) = Random(seed), traffic(seed, reuse_ports=False)

    delayed = sorted(packets, key=lambda packet: packet.time + random.randint(0, 20_000))

    assert read_files(pcap(delayed)).flows == read_files(pcap(packets)).flows


@settings(max_examples=120)
@given(seed=seeds)
def test_files_that_arrive_on_different_nights_give_the_rows_of_one_file(tmp_path_factory, seed):
    packets, _ = traffic(seed, reuse_ports=True)
    folder = tmp_path_factory.mktemp("nights")

    nights = night_by_night(folder / "apart", share_out(packets, Random(seed)))

    assert nights == night_by_night(folder / "whole", [pcap(packets)])


def test_the_stored_state_holds_no_address_and_no_payload(tmp_path):
    secret = b"a secret that must not be stored"
    talk = Talk(client="fd12:3456:789a:bcde:f012:3456:789a:bcde", server="2001:db8::1").open()
    talk.send(True, wire.hello_record("x.example", 2000)[:100] + secret)
    other = Talk(client="fd00::77", server="2001:db8::1").open()
    other.send(True, wire.hello_record("x.example", 2000)[:100] + secret[::-1])

    (row,) = night_by_night(tmp_path / "one", [pcap(talk.packets)])
    (other_row,) = night_by_night(tmp_path / "other", [pcap(other.packets)])

    # Past the hash of the endpoints, nothing depends on the address or on what was said.
    assert row["meter_state"][-40:] == other_row["meter_state"][-40:]
    assert len(row["meter_state"]) < 90
